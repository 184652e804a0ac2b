"""Finding a study's variants in a reference panel, and counting the same allele in both."""

import numpy as np
import pandas as pd

PLACE, ALLELES = ["chromosome", "position"], ["effect_allele", "other_allele"]
# What became of a variant.
AS_WRITTEN, SWAPPED = "", "with swapped alleles"
AMBIGUOUS, OTHER_STRAND = "ambiguous (A/T or C/G) and taken as written", "on the other strand"
USED = (AS_WRITTEN, SWAPPED, AMBIGUOUS, OTHER_STRAND)
UNSURE = "ambiguous (A/T or C/G) where the strands differ"
ABSENT, OTHER_ALLELES = "missing from the panel", "with other alleles than the panel's"
DUPLICATED, NO_VALUE, CONSTANT = "duplicated", "with a missing value", "constant in the panel"
_STRAY_SHARE = 0.01  # So few on the other strand are slips, and not the habit of a file.
_COMPLEMENT = dict(zip("ACGT", "TGCA", strict=True))


def aligned(study: pd.DataFrame, panel: pd.DataFrame) -> pd.DataFrame:
    """The study's variants, each with its `fate`, in the order of the panel.

    One that is used has its `column` in the panel, the panel's place and alleles, and a z-score
    for the panel's first allele. A variant is found by its name, or else by its place.
    """
    if "effect_allele" not in study:
        raise ValueError(
            "it does not say which allele each z-score is for, so it cannot be aligned with the "
            "panel. Add a column named A1 or effect_allele."
        )
    keys = [key for key in (["name"], PLACE) if set(key) <= set(study)]
    if not keys:
        raise ValueError("its variants have neither names nor positions. Pass --id.")
    own = study.reindex(columns=["name", *PLACE, *ALLELES]).reset_index(names="row")
    theirs = panel.astype({"position": float}).reset_index(names="column")
    pairs = pd.concat(
        [
            own[["row", *key, *ALLELES]]
            .dropna(subset=key)
            .merge(theirs, on=key, suffixes=("_study", ""))
            for key in keys
        ],
        ignore_index=True,
    )
    sign, fate = _orientation(pairs)
    found = pairs.assign(sign=sign, fate=fate)[sign != 0].drop_duplicates("row").set_index("row")
    table = study.assign(fate=np.where(study.index.isin(pairs["row"]), OTHER_ALLELES, ABSENT))
    for name in ("fate", "column", *PLACE, *ALLELES):
        table[name] = found[name].reindex(table.index).combine_first(table.get(name, found[name]))
    table["z"] *= found["sign"]
    table["name"] = table.get("name", found["name"]).fillna(found["name"]).reindex(table.index)
    values = table.columns.intersection(["z", "n", "prior_weights"])
    table.loc[table["fate"].isin(USED) & ~np.isfinite(table[values]).all(axis=1), "fate"] = NO_VALUE
    # A repeat is harmless. Of two different rows for one variant, neither can be trusted.
    used = table[table["fate"].isin(USED)]
    once = used.drop_duplicates(["column", *values]).drop_duplicates("column", keep=False)
    table.loc[used.index.difference(once.index), "fate"] = DUPLICATED
    return table.sort_values("column", kind="stable")


def _orientation(pairs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """For each pair, 1 or −1 as the counted alleles agree, or 0 if they are not one variant's."""
    effect, other = (pairs[f"{name}_study"] for name in ALLELES)
    first, second = (pairs[name] for name in ALLELES)

    def signs(effect: pd.Series, opposite: pd.Series) -> np.ndarray:
        is_same = (effect == first) & ((opposite == second) | other.isna())
        is_swapped = (effect == second) & ((opposite == first) | other.isna())
        return np.select([is_same, is_swapped], [1, -1], 0)

    written, turned = signs(effect, other), signs(effect.map(_COMPLEMENT), other.map(_COMPLEMENT))
    is_ambiguous, is_turned = first.map(_COMPLEMENT) == second, (written == 0) & (turned != 0)
    # An A/T variant looks the same on either strand. The others show whether the strands agree.
    of_ambiguous = UNSURE if is_turned.sum() > _STRAY_SHARE * len(pairs) else AMBIGUOUS
    cases = [is_ambiguous, is_turned, written < 0]
    fate = np.select(cases, [of_ambiguous, OTHER_STRAND, SWAPPED], AS_WRITTEN)
    return np.where(is_turned, turned, written), fate
