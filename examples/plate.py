"""A 384-well plate of inhibitors, from a table of wells to potencies with intervals.

The readings are simulated. Each of 16 compounds has a row of the plate, with 11 doses in duplicate
and two wells without any compound.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import fastreg as fr

rng = np.random.default_rng(384)
doses = np.tile(np.append(0, 1e4 / 3.0 ** np.arange(11)), 2)  # in nM
plate = pd.DataFrame(
    {"compound": np.repeat(list("ABCDEFGHIJKLMNOP"), 24), "dose": np.tile(doses, 16)}
)
potency, slope = np.repeat([10 ** rng.uniform(0.5, 3.3, 16), rng.uniform(0.8, 1.6, 16)], 24, axis=1)
signal = fr.curves.dose_response(plate["dose"], 1500, 42_000, potency, -slope)
plate["signal"] = signal + rng.normal(0, 1200, 384)

# All wells have the same signal with no inhibition, and with full inhibition. Sharing those two
# gives a potency even to a compound whose doses stop short of the lower plateau.
fits = fr.batch.nls(
    fr.curves.dose_response,
    plate["dose"],
    plate["signal"],
    by=plate["compound"],
    shared=["bottom", "top"],
)
print(f"Signal from {fits.params['top']:.0f} to {fits.params['bottom']:.0f}")

# A potency's error is nearer to symmetric on the log scale, so its interval is made there.
log_ic50 = fits.derive("log10(ec50)")
lower, upper = 10 ** log_ic50.conf_int().T
potencies = pd.DataFrame(
    {"IC50 (nM)": fits.params["ec50"], "lower": lower, "upper": upper, "hill": fits.params["hill"]},
    fits.keys,
)
print(potencies.assign(status=fits.status).sort_values("IC50 (nM)").round(2))

grid = np.geomspace(0.1, 2e4, 100)
bands = fits.predict(grid, interval="confidence")
figure, axes = plt.subplots(4, 4, figsize=(10, 8), sharex=True, sharey=True, layout="constrained")
for i, (name, wells) in enumerate(plate.query("dose > 0").groupby("compound")):
    panel = axes.flat[i]
    panel.axvspan(lower[i], upper[i], color="C1", alpha=0.4, linewidth=0)
    panel.fill_between(grid, bands.lower[i], bands.upper[i], alpha=0.3, linewidth=0)
    panel.semilogx(grid, bands.fit[i])
    panel.plot(wells["dose"], wells["signal"], "k.", markersize=4)
    ic50 = fits.params["ec50"][i]
    panel.set_title(f"{name}: {ic50:.1f} nM ({lower[i]:.1f} to {upper[i]:.1f})", fontsize=10)
figure.supxlabel("Dose (nM)")
figure.supylabel("Signal")
figure.savefig("plate.png")
