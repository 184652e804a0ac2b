"""Each command: from arguments to calls in `bayes_sparse.io`, and from results to output."""

import os
import sys
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayes_sparse.cli import summary
from bayes_sparse.cli.arguments import SETTINGS
from bayes_sparse.cli.console import Console, print_summary, print_table, printable, to_json
from bayes_sparse.cli.model import FileModel
from bayes_sparse.io.atomic import check_writable
from bayes_sparse.io.dataset import Dataset, count_gaps, outer_groups, quoted, some
from bayes_sparse.io.readers.companions import with_kinship
from bayes_sparse.io.reading import naming, read, read_matrix
from bayes_sparse.io.store.model_file import is_model_file, read_model, write_model

if TYPE_CHECKING:
    from bayes_sparse.cli.evaluation import ScoredPredictions

_READING = (
    *("label", "id", "groups", "ignore", "samples_in_columns", "label_file", "feature_names"),
    *("header", "sheet", "delimiter", "decimal", "encoding", "index_base", "matrix"),
    *("categories", "offset", "drop_unlabelled", "time", "event", "entry", "strata", "weights"),
)
_RECIPE = (
    *("method", "task", "impute", "log", "tfidf", "standardize_within_groups"),
    *("image_shape", "column_major", "grid", "smooth", "slopes", "interactions"),
)
_INPUTS = (
    *("data", "model", "source", "label_file", "feature_names"),
    *("correlation", "panel", "regions", "kinship"),
)
_LISTED_COLUMNS = 20
_REPORT_TITLES = {
    "fit": "A model of",
    "evaluate": "Scores on",
    "select": "Features of",
    "summaries": "Features of",
    "validate": "MCMC check on",
}


def fit(arguments: Namespace, console: Console) -> None:
    _check_outputs(arguments)
    data = _read(arguments, console, arguments.data)
    model = _fit(arguments, console, data)
    write_model(model.estimator, arguments.output, model.layout)  # Safe, whatever follows.
    console.note(f"Saved {arguments.output}.")
    facts = {"model": arguments.output, **summary.of_model(model, data)}
    parts = _selection(arguments, model) if arguments.report and model.fitted else {}
    _report(arguments, console, model, facts, **parts)
    if result := _held_out(arguments, console, model, data):
        model = _with_scores(model, result)
        write_model(model.estimator, arguments.output, model.layout)
        facts |= summary.of_model(model, data)
        _report(arguments, console, model, facts, evaluation=result, **parts)
    if arguments.json:
        facts["columns"] = summary.of_columns(data)
    _print_summary(arguments, console, facts)


def predict(arguments: Namespace, console: Console) -> None:
    _check_outputs(arguments)
    if arguments.interval in (0, 1):
        raise ValueError("--interval must be between 0 and 1, such as 0.95.")
    model = _load(arguments, arguments.model)
    data = _read(arguments, console, arguments.data, model, labelled=False)
    with console.working("Predicting"), naming(arguments.data):
        columns = model.predict(data, arguments.interval, arguments.times or ()).columns()
    if model.fitted and model.fitted.schema.factors and data.groups is None:
        console.note("No column names the groups, so each sample is taken to be of a new one.")
    ids = {} if data.ids is None else {"id": data.ids.tolist()}
    print_table(ids | columns, as_json=arguments.json, path=arguments.output)


def evaluate(arguments: Namespace, console: Console) -> None:
    from bayes_sparse.cli import evaluation

    _check_outputs(arguments)
    model = None if arguments.model is None else _load(arguments, arguments.model)
    data = _read(arguments, console, arguments.data, model)
    if model is not None and arguments.cv is None:
        with console.working("Predicting"), naming(arguments.data):
            result = evaluation.evaluate(model, data)
    else:
        plan = model or _plan(arguments, data)
        if gaps := count_gaps(data):
            console.warning(f"Filled {gaps:,} gaps with medians of the training folds.")
        with console.working(f"Cross-validating {plan.description}"), naming(arguments.data):
            result = evaluation.cross_validate(
                plan, data, arguments.cv, arguments.seed, partial(_count, console)
            )
    if arguments.report:
        model = model or _fit(arguments, console, data)  # The page shows its features.
        _report(arguments, console, model, result.scores(), evaluation=result)
    _print_summary(arguments, console, result.scores())


def select(arguments: Namespace, console: Console) -> None:
    _check_outputs(arguments)
    if is_model_file(arguments.source):
        if arguments.cv:
            raise ValueError("--cv needs data. Pass it to `fit`, which saves the scores.")
        model, data = _load(arguments, arguments.source), None
    else:
        arguments.method = arguments.method or "gamp"
        data = _read(arguments, console, arguments.source)
        model = _fit(arguments, console, data)
    selected, parts = _print_selection(arguments, console, model)
    # The results are safe before any cross-validation starts.
    _report(arguments, console, model, summary.of_model(model, data) | selected, **parts)
    if data and (result := _held_out(arguments, console, model, data)):
        model, parts = _with_scores(model, result), parts | {"evaluation": result}
        _report(arguments, console, model, summary.of_model(model, data) | selected, **parts)
    for name, score in summary.readable(summary.of_model(model)).items():
        if name.startswith(("held-out", "group scale")):
            console.note(f"{name}: {score}")


def summaries(arguments: Namespace, console: Console) -> None:
    from bayes_sparse.cli.fine_mapping import fit_summaries

    _check_outputs(arguments)
    if fitted := fit_summaries(arguments, _settings(arguments), console):
        model = fitted.model
        selected, parts = _print_selection(arguments, console, model, fitted.table)
        facts = fitted.facts | summary.of_model(model) | selected
        _report(arguments, console, model, facts, positions=fitted.positions, **parts)


def _wants_ratios(arguments: Namespace) -> bool:
    return any(vars(arguments).get(name) for name in ("ratios", "reference", "positive"))


def _selection(arguments: Namespace, model: FileModel) -> dict[str, Any]:
    """The selected features, as the keywords of `write_report`."""
    from bayes_sparse.cli.selection import Rule, as_table, ranked_rows, ratio_rows

    rule = Rule.asked(arguments)
    rows = ranked_rows(model, rule)
    parts = {"table": as_table(model, rows), "rule": rule}
    if _wants_ratios(arguments) or model.is_survival:
        ratios = ratio_rows(model, rows, arguments.reference, arguments.positive)
        parts |= {"ratios": ratios, "positive": arguments.positive}
    return parts


def _print_selection(
    arguments: Namespace, console: Console, model: FileModel, table: dict[str, Any] | None = None
) -> tuple[dict[str, object], dict[str, Any]]:
    """Returns the facts and the keywords that a report adds."""
    from bayes_sparse.cli.selection import credible_sets, left_out, ratios_as_table, with_pairs

    parts = _selection(arguments, model)
    if table is None:
        table = ratios_as_table(parts["ratios"]) if _wants_ratios(arguments) else parts["table"]
        if not _wants_ratios(arguments):
            table = with_pairs(model, table, parts["rule"])
    count = len(set(parts["table"]["feature"]))
    console.note(
        f"Selected {count:,} of {model.final.n_features_in_:,} features."
        + ("" if count else " To see the most probable anyway, pass --top 10.")
    )
    if reason := left_out(model.final, parts["rule"]):
        console.note(reason)
    sets = credible_sets(model, most=10)
    for number, size, members in zip(*sets.values(), strict=True):
        if size > 1:
            console.note(f"Credible set {number}, of which at least one matters: {members}.")
    print_table(table, as_json=arguments.json, path=arguments.output)
    sys.stdout.flush()
    return {"n_selected": count}, parts


def validate(arguments: Namespace, console: Console) -> None:
    from bayes_sparse.cli import checking

    _check_outputs(arguments)
    model = None if arguments.model is None else _load(arguments, arguments.model)
    data = _read(arguments, console, arguments.data, model)
    if model is None:
        arguments.method = arguments.method or "gamp"
        model = _fit(arguments, console, data)
    sizes = {name: getattr(arguments, name) for name in ("max_features", "max_rows")}
    label = checking.class_to_check(model, arguments.of_class)
    model.configure(n_jobs=arguments.jobs, verbose=not arguments.quiet)
    with console.working("Running MCMC"), naming(arguments.data):
        report = checking.against_mcmc(model, data, arguments.seed, label=label, **sizes)
    scope = checking.scope(model, data, label, report)
    facts = summary.of_model(model, data) | {"verdict": report.verdict, "scope": scope}
    _report(arguments, console, model, facts, check=report)
    if arguments.json:
        print(to_json(checking.as_plain(report) | {"scope": scope, "warnings": console.warnings}))
    else:
        verdict, _, details = str(report).partition("\n")
        print(printable(f"{verdict}\nChecked: {scope}.\n{details}"))


def demo(arguments: Namespace, console: Console) -> None:
    from bayes_sparse.cli.demo import run_demo

    folder = Path(arguments.output)
    parts = run_demo(folder, arguments.seed, arguments.jobs, console.working)
    figures = [str(folder / name) for part in parts.values() for name in part.pictures]
    if arguments.json:
        print(
            to_json(
                {name: part.facts | part.tables for name, part in parts.items()}
                | {"figures": figures}
            )
        )
        return
    for part in parts.values():
        print(f"\n{part.title}")
        print_summary(part.facts, indent="  ")
        for table in part.tables.values():
            print("\n  Each credible set holds a feature that matters, with probability 0.95:")
            for row in [tuple(table), *zip(*table.values(), strict=True)]:
                print("  {:<14}{:<6}{}".format(*row).replace("credible_set", "credible set"))
    print("\nFigures", *figures, sep="\n  ")


def _source(arguments: Namespace) -> str:
    return getattr(arguments, "data", None) or arguments.source


def _check_outputs(arguments: Namespace) -> None:
    given = vars(arguments)
    inputs = map(given.get, _INPUTS)
    taken = {os.path.realpath(path) for path in inputs if path}
    for path in filter(None, (given.get("output"), given.get("report"))):
        check_writable(path)
        if os.path.realpath(path) in taken:
            raise ValueError(f"Writing {path} would overwrite a file in use. Choose another name.")
        taken.add(os.path.realpath(path))


def _load(arguments: Namespace, path: str) -> FileModel:
    model = FileModel(*read_model(path, bare=arguments.command == "predict"))
    if fixed := [
        name for name in (*_RECIPE, *SETTINGS, "set", "order") if getattr(arguments, name, None)
    ]:
        raise ValueError(
            f"--{fixed[0].replace('_', '-')} is an option for fitting, and {path} already has its "
            f"steps ({model.description}). Leave it out, or fit again."
        )
    model.configure(n_jobs=arguments.jobs, verbose=False)
    return model


def _read(
    arguments: Namespace,
    console: Console,
    path: str,
    model: FileModel | None = None,
    *,
    labelled: bool = True,
) -> Dataset:
    options = {name: value for name, value in vars(arguments).items() if name in _READING}
    options["like"] = model and model.layout
    options["allow_missing"] = model is None or model.takes_gaps
    with console.working(f"Reading {path}", transient=True):
        data = read(path, labelled=labelled, **options)
    if arguments.kinship:
        is_new = model and arguments.command != "validate" and not vars(arguments).get("cv")
        kin, matrix = _kin(model) if model and is_new else None, read_matrix(arguments.kinship)
        with naming(arguments.kinship):
            data = with_kinship(data, matrix, kin)
    elif model and model.layout.kin:
        console.note("There is no --kinship, so each sample is taken to be unrelated to training.")
    if order := vars(arguments).get("order"):
        if arguments.likelihood != "ordinal":
            raise ValueError("--order is for ordered classes. Pass --likelihood ordinal.")
        classes = tuple(name.strip() for name in order.split(","))
        data = replace(data, _layout=replace(data._layout, class_order=classes))
    if model is None and data._layout.text_features and _needs_numbers(arguments):
        from bayes_sparse.cli.recipe import without_text

        data = without_text(data, path)
    console.note(f"Read {summary.of_data(data)} from {path}.")
    for note in data.notes:
        console.note(f"  {note}")
    for kind, names in summary.of_columns(data).items() if model is None else ():
        console.note(f"  Taken for {kind}: {some(names, _LISTED_COLUMNS)}.")
    return data


def _kin(model: FileModel) -> tuple[str, ...]:
    """The names of the training samples. A model from Python knows only how many there were."""
    background = model.fitted and model.fitted.posteriors[0].background
    if not background or background.duals is None:
        raise ValueError("The model was fitted without --kinship. Leave it out here too.")
    return model.layout.kin or tuple(str(i + 1) for i in range(len(background.duals)))


def _needs_numbers(arguments: Namespace) -> bool:
    return bool(arguments.method == "sbsc" or arguments.tfidf or arguments.image_shape)


def _settings(arguments: Namespace) -> dict[str, object]:
    given = {name: x for name in SETTINGS if (x := getattr(arguments, name, None)) is not None}
    return {"random_state": arguments.seed, **given, **dict(arguments.set)}


def _plan(arguments: Namespace, data: Dataset) -> FileModel:
    """The model that the options describe, not yet fitted."""
    from bayes_sparse.cli.recipe import PipelinePlan, build_estimator

    given = {name: value for name, value in vars(arguments).items() if value is not None}
    recipe = PipelinePlan(
        **{name: given[name] for name in _RECIPE if name in given},
        wants_ratios=_wants_ratios(arguments),
        settings=_settings(arguments),
    )
    model = FileModel(build_estimator(recipe, data), data._layout)
    model.configure(n_jobs=arguments.jobs)
    return model


def _fit(arguments: Namespace, console: Console, data: Dataset) -> FileModel:
    plan = _plan(arguments, data)
    plan.configure(verbose=not arguments.quiet)
    with console.working(f"Fitting {plan.description}"), naming(_source(arguments)):
        model = plan.fitted_to(data)
    if model.fitted and (groups := outer_groups(data)) is not None and len(set(groups)) == 1:
        console.warning(f"{quoted(data._layout.groups)} has one value, so it gets no intercepts.")
    # How this process ran is no part of the model.
    model.configure(n_jobs=None, verbose=False)
    return model


def _held_out(
    arguments: Namespace, console: Console, model: FileModel, data: Dataset
) -> "ScoredPredictions | None":
    """A list of features means little unless the model predicts, so a report says how well."""
    from bayes_sparse.cli.evaluation import DEFAULT_FOLDS, cross_validate

    is_implied = arguments.cv is None and arguments.report and model.fitted
    if not (arguments.cv or is_implied):
        return None
    folds = arguments.cv or DEFAULT_FOLDS
    console.note(
        f"The results are written. Cross-validation now fits the model {folds} "
        "more times, to add held-out scores. Ctrl-C loses only those, and --cv 0 skips them."
    )
    model.configure(n_jobs=arguments.jobs)
    try:
        with console.working("Scoring held-out folds"):
            return cross_validate(
                model, data, arguments.cv, arguments.seed, partial(_count, console)
            )
    except ValueError as error:
        console.warning(f"There is no held-out score. {error}")
        return None
    finally:
        model.configure(n_jobs=None)


def _with_scores(model: FileModel, result: "ScoredPredictions") -> FileModel:
    scores = {name: x for name, x in result.scores().items() if not name.startswith("n_")}
    return replace(model, layout=replace(model.layout, held_out=scores))


def _count(console: Console, fold: int, folds: int) -> None:
    console.note(f"  fold {fold} of {folds}")


def _report(
    arguments: Namespace,
    console: Console,
    model: FileModel,
    facts: Mapping[str, object],
    **parts: Any,
) -> None:
    if arguments.report:
        from bayes_sparse.cli.report import write_report

        source = Path(_source(arguments)).name
        title = f"{_REPORT_TITLES[arguments.command]} {source}"
        with console.working(f"Writing {arguments.report}"):
            write_report(arguments.report, title, model, facts, console.warnings, **parts)


def _print_summary(arguments: Namespace, console: Console, facts: Mapping[str, object]) -> None:
    if arguments.json:
        print(to_json({**facts, "warnings": console.warnings}))
    else:
        print_summary(facts)
