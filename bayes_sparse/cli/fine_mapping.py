"""The command `summaries`: z-scores or sums, and with a panel the regions of a whole study."""

import re
import threading
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.threads import thread_map
from bayes_sparse.cli.console import Console, print_table
from bayes_sparse.cli.model import FileModel
from bayes_sparse.cli.recipe import final_estimator
from bayes_sparse.cli.selection import STANDARDISED, Z_SCALE, Rule, Table, as_table, ranked_rows
from bayes_sparse.estimators.glm.variants import Variants, describe
from bayes_sparse.io import alignment
from bayes_sparse.io.dataset import Layout, Request, some
from bayes_sparse.io.readers.plink import Genotypes, chromosome_names
from bayes_sparse.io.reading import naming, read_matrix, read_summary

_DESCRIBED = ("chromosome", "position", "effect_allele", "other_allele", "z")


class Region(NamedTuple):
    """Both of its ends are in it."""

    chromosome: str
    start: float = -np.inf
    end: float = np.inf

    @classmethod
    def of(cls, text: str) -> "Region":
        parts = re.fullmatch(r"(\w+)(?::(\d+)-(\d+))?", text.replace(",", "").strip())
        if not parts or int(parts[2] or 0) > int(parts[3] or 0):
            raise ValueError(f"A region is written as 1:1000000-2000000, and not as {text!r}.")
        chromosome = chromosome_names(pd.Series([parts[1]]))[0]
        return cls(chromosome, int(parts[2]), int(parts[3])) if parts[2] else cls(chromosome)

    def __str__(self) -> str:
        return self.chromosome + (f":{self.start}-{self.end}" if np.isfinite(self.end) else "")

    def within(self, variants: pd.DataFrame) -> pd.DataFrame:
        if not set(alignment.PLACE) <= set(variants):
            raise ValueError("A region needs each variant's chromosome and position, or --panel.")
        near = variants[variants["position"].between(self.start, self.end)]
        return near[near["chromosome"] == self.chromosome]


class SummaryFit(NamedTuple):
    model: FileModel
    table: Table  # What is printed.
    facts: dict[str, object]
    positions: Array | None = None


def fit_summaries(
    arguments: Namespace, settings: Mapping[str, object], console: Console
) -> SummaryFit | None:
    """The one fit, or None after a batch of regions, whose table it has written."""
    is_elsewhere = arguments.correlation or arguments.panel
    request = Request(
        arguments.source,
        arguments.z,
        arguments.id,
        matrix=None if is_elsewhere else arguments.matrix,
    )
    with console.working(f"Reading {arguments.source}", transient=True):
        given = read_summary(request, arguments.prior_weights)
    for note in request.notes:
        console.note(note)
    settings = {"n_jobs": arguments.jobs, "verbose": not arguments.quiet, **settings}
    if "z" not in given and "variants" not in given:
        return _of_sums(arguments, settings, console, given)
    variants = given["variants"] if "variants" in given else _as_table(given)
    if arguments.n:
        variants["n"] = arguments.n
    elif "n" not in variants:
        console.note("The weights are on the scale of z, since there is no --n.")
    if arguments.panel:
        return _with_panel(arguments, settings, console, variants)
    if arguments.regions:
        raise ValueError("--regions takes each region's correlations from a panel. Pass --panel.")
    if arguments.correlation:
        given["correlation"] = read_matrix(arguments.correlation, arguments.matrix)
    if "correlation" not in given:
        raise ValueError("z-scores need the variants' correlations. Pass --panel or --correlation.")
    if arguments.region:
        variants = Region.of(arguments.region).within(variants)
    if "effect_allele" in variants:
        console.note("A matrix names no alleles, so it must count those that the table does.")
    with console.working("Fitting GAMPRegressor"), naming(arguments.source):
        return _of_z_scores(arguments, settings, console, variants, given["correlation"])


def _as_table(arrays: dict[str, Array]) -> pd.DataFrame:
    columns = {name: x for name, x in arrays.items() if name != "correlation"}
    return pd.DataFrame(columns | {"z": np.ravel(arrays["z"])})


def _of_sums(
    arguments: Namespace, settings: Mapping[str, object], console: Console, sums: dict[str, Any]
) -> SummaryFit:
    if flags := [
        x
        for x in ("correlation", "panel", "region", "regions", "prior_weights")
        if getattr(arguments, x)
    ]:
        raise ValueError(f"--{flags[0].replace('_', '-')} is for z-scores. Name theirs with --z.")
    sums |= {"n": arguments.n} if arguments.n else {}
    if "n" not in sums:
        raise ValueError("The number of samples in the study is needed. Pass --n.")
    with console.working("Fitting GAMPRegressor"), naming(arguments.source):
        estimator = final_estimator("GAMPRegressor", settings).fit_statistics(**sums)
    model = FileModel(estimator, Layout(estimator.n_features_in_))
    table = as_table(model, ranked_rows(model, Rule.asked(arguments)))
    return SummaryFit(model, table, {"n_samples": int(sums["n"]), "fitted_to": "sums"})


def _of_z_scores(
    arguments: Namespace,
    settings: Mapping[str, object],
    console: Console,
    variants: pd.DataFrame,
    correlation: Any,
) -> SummaryFit:
    if "name" in variants:
        names = variants["name"].fillna(".")
    elif isinstance(correlation, pd.DataFrame) and len(correlation) == len(variants):
        names = correlation.columns
    else:  # So that a warning numbers the variants from 1, as the table does.
        names = np.arange(1, len(variants) + 1)
    variants = variants.set_axis(pd.Index(names).astype(str))
    given = variants["z"], correlation, variants.get("n"), variants.get("prior_weights")
    estimator = final_estimator("GAMPRegressor", settings).fit_z_scores(*given)
    if inexact := estimator.inexactness_:
        console.note(
            "The z-scores vary {inflation:.2g} times as much as the correlations imply, with noise "
            "of variance {noise:.2g} beside. Exact correlations give about 1 and 0.".format(
                **inexact
            )
        )
    used = Variants.of(*given)
    names = tuple(variants.index if used.names is None else used.names)
    unit = STANDARDISED if "n" in variants else Z_SCALE
    model = FileModel(estimator, Layout(len(names), names, label_form=unit))
    rule, sets = Rule.asked(arguments), estimator.credible_sets_
    members = np.concatenate([[], *sets]) if arguments.panel and rule == Rule() else ()
    table = as_table(model, ranked_rows(model, rule, also=members))
    described = variants[~variants.index.duplicated()].reindex(names).convert_dtypes()
    for name in (name for name in _DESCRIBED if name in described):
        table[name] = described.loc[table["feature"], name].to_numpy(object, na_value=None).tolist()
    rows, columns = used.places
    least = [
        float(np.abs(used.correlation[np.ix_(rows[s], columns[s])]).min(initial=1)) for s in sets
    ]
    of_sets: Table = {"set_size": list(map(len, sets)), "set_least_correlation": least}
    for name, values in of_sets.items():
        table[name] = [None if k is None else values[k] for k in table["credible_set"]]
    facts = {"n_samples": int(variants["n"].max())} if "n" in variants else {}
    positions = (
        described["position"].to_numpy(float, na_value=np.nan) if "position" in described else None
    )
    return SummaryFit(model, table, {**facts, "fitted_to": "z-scores"}, positions)


def _with_panel(
    arguments: Namespace, settings: Mapping[str, object], console: Console, variants: pd.DataFrame
) -> SummaryFit | None:
    with naming(arguments.panel):
        panel = Genotypes(Path(arguments.panel))
    with naming(arguments.source):
        variants = alignment.aligned(variants, panel.variants)
    regions = _regions(arguments, variants[variants["fate"].isin(alignment.USED)])
    is_batch = bool(arguments.regions) or len(regions) > 1
    if is_batch and arguments.report:
        raise ValueError("--report describes one region. Name it with --region.")

    def fit(region: Region) -> SummaryFit:
        own = {**settings, "n_jobs": 1, "verbose": False} if len(regions) > 1 else settings
        used, correlation = _in_panel(region.within(variants), panel, console)
        fitted = _of_z_scores(arguments, own, console, used, correlation)
        fitted.table["region"] = [str(region)] * len(fitted.table["feature"])
        return fitted

    if not is_batch:
        with console.working(f"Fitting the region {regions[0]}"), naming(arguments.source):
            return fit(regions[0])
    _batch(regions, fit, arguments, console)
    return None


def _regions(arguments: Namespace, used: pd.DataFrame) -> list[Region]:
    """Those that were asked for, or else each chromosome that the study and the panel share."""
    if arguments.region:
        return [Region.of(arguments.region)]
    if not arguments.regions:
        if used.empty:
            raise ValueError("The panel has none of the variants, by name or by place and alleles.")
        return list(map(Region, used["chromosome"].unique()))
    lines = Path(arguments.regions).read_text("utf-8-sig").replace('"', "").splitlines()
    places = [re.search(r"(\w+)[\s,;:]+(\d+)[\s,;-]+(\d+)", line) for line in lines]
    for number, (line, place) in enumerate(zip(lines, places, strict=True), 1):
        if not place and number > 1 and line.strip() and not line.startswith("#"):
            raise ValueError(f"{arguments.regions}: row {number} is no chromosome, start and end.")
    chromosomes = chromosome_names(pd.Series([place[1] for place in places if place], dtype=object))
    pairs = zip(chromosomes, filter(None, places), strict=True)
    if not (regions := [Region(name, int(place[2]), int(place[3])) for name, place in pairs]):
        raise ValueError(f"{arguments.regions}: give a chromosome, a start and an end on each row.")
    return list(dict.fromkeys(regions))


def _in_panel(
    variants: pd.DataFrame, panel: Genotypes, console: Console
) -> tuple[pd.DataFrame, Array]:
    """The variants that can be used, each with a name of its own, and their correlations."""
    fates, used = variants["fate"].copy(), variants[variants["fate"].isin(alignment.USED)]
    correlation = panel.correlations(used["column"].astype(int)) if len(used) else np.zeros((0, 0))
    if not (varies := np.isfinite(correlation.diagonal())).all():
        fates[used.index[~varies]] = alignment.CONSTANT
        used, correlation = used[varies], correlation[np.ix_(varies, varies)]
    counts = Counter(dict(sorted(Counter(fates).items())))
    changed = describe(Counter({fate: counts[fate] for fate in alignment.USED[1:]}))
    left_out = describe(Counter({k: n for k, n in counts.items() if k not in alignment.USED}))
    told = f"Using {len(used):,} of {len(variants):,} variants{changed and ': '}{changed}."
    told += left_out and f" Left out: {left_out}."
    if used.empty:
        raise ValueError(f"the region has no variant to fit. {told}")
    console.note(told)
    parts = used[[*alignment.PLACE, *alignment.ALLELES]].convert_dtypes().astype(str)
    is_unnamed = used["name"].duplicated(keep=False) | used["name"].isin([".", np.nan])
    return used.assign(name=used["name"].mask(is_unnamed, parts.agg(":".join, axis=1))), correlation


def _batch(
    regions: list[Region],
    fit: Callable[[Region], SummaryFit],
    arguments: Namespace,
    console: Console,
) -> None:
    """The file is written again as each region ends, so an interruption loses none that has."""
    tables: dict[Region, Table] = {}
    failed, lock = [], threading.Lock()

    def write() -> None:
        done = [tables[region] for region in regions if region in tables]
        columns = {name: [x for table in done for x in table[name]] for name in done[0]}
        print_table(columns, as_json=arguments.json, path=arguments.output)

    def run(region: Region) -> None:
        with console.about(f"Region {region}"):
            try:
                table = fit(region).table
            except (ValueError, MemoryError) as error:
                failed.append(region)
                console.warning(f"Skipped, as {error}")
                return
            with lock:
                tables[region] = table
                if arguments.output:
                    write()
                count = len(set(table["credible_set"]) - {None})
                console.note(f"Credible sets: {count}. Done: {len(tables)} of {len(regions)}.")

    thread_map(run, regions, arguments.jobs)
    if not tables:
        raise ValueError("No region could be fitted.")
    if not arguments.output:
        write()
    if failed:
        console.warning(f"These regions have no result: {some(sorted(failed), len(failed))}.")
