"""Redraws the manual's pictures, by running the code of the pages that show them."""

import re
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt

ROOT = Path(__file__).resolve().parents[1]
plt.rcParams["savefig.dpi"] = 80
with TemporaryDirectory() as folder, chdir(folder):
    shutil.copytree(ROOT / "examples", "examples")
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/walkthrough-*.md"))):
        plt.close("all")
        exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)), {})
    for picture in Path().glob("*.png"):
        shutil.copyfile(picture, ROOT / "docs" / "pictures" / picture.name)
