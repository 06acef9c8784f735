"""The fields of a saved fit, and what each must be.

These names are the format. Once a version is released, a change needs a migration in `document`.
"""

from langevinfit.saving.schema import fit, models, selections, tracks

# Each object that is saved under a tag of its own.
RECORDS = fit.RECORDS | models.RECORDS | tracks.RECORDS | selections.RECORDS
