"""Users' formulas as trees: parsed, differentiated, evaluated and printed, and never executed.

The arithmetic stays as it was typed. A computer algebra system would rearrange it: SymPy turns
exp(-(x - 2000.5)/2) into 2.5e434 * exp(-x/2), and stalls on ten nested tanh.
"""
