"""The commands and their options.

This uses argparse because importing a command-line framework takes several times as long as
starting Python, and `--help` should not.
"""

import argparse
import ast
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from bayes_sparse import __version__

_EXAMPLES = {
    "demo": ["demo", "demo -o figures"],
    "fit": [
        "fit train.csv --label diagnosis -o model.npz",
        "fit visits.csv --label seizures --likelihood poisson --offset log_weeks -o model.npz",
        "fit trial.csv --time days --event status --groups clinic -o model.npz",
        "fit counts.svm --tfidf -o model.npz --report report.html",
        "fit expression.tsv --samples-in-columns --label-file samples.csv --log -o model.npz",
        "fit faces.mat --image-shape 32x32 --column-major --grid 3 -o model.npz",
    ],
    "predict": ["predict model.npz test.csv", "predict model.npz photos/ -o predictions.csv"],
    "evaluate": [
        "evaluate model.npz test.csv --json",
        "evaluate train.csv --label diagnosis --cv 10",
        "evaluate scans.npz --groups run --standardize-within-groups",
    ],
    "select": [
        "select model.npz --top 20",
        "select train.csv --label diagnosis --fdr 0.1",
        "select train.csv --label diagnosis --ratios --positive tumour --reference site=north",
    ],
    "summaries": [
        "summaries gwas.tsv.gz --panel reference.bed --region 1:1000000-2000000 -o sets.csv",
        "summaries gwas.tsv.gz --panel reference.bed --regions regions.tsv -o sets.csv",
        "summaries scores.csv --correlation ld.csv --n 50000",
        "summaries sums.npz --fdr 0.05 --report report.html",
    ],
    "validate": ["validate train.csv --label diagnosis", "validate model.npz train.csv --json"],
}
_DATA_HELP = "CSV, TSV, Excel, Parquet, LIBSVM, NPZ, MATLAB or PLINK (.bed), or images"
# Passed to the estimator only when given, so that its defaults stand in one place.
SETTINGS = {
    "prior": "GAMP: {PRIORS}",
    "likelihood": "GAMP: {LIKELIHOODS}",
    "mode": "GAMP: sum-product or max-sum",
    "tuning": "GAMP: auto, em, loo or cv",
    "engine": "GAMP: auto, gamp (the fastest), ep or gibbs (exact)",
    "multiclass": "GAMP: auto, joint or ovr",
    "weighting": "GAMP: whether --weights are counts or relative",
    "background": "GAMP: auto, yes or no; a small effect of every feature",
    "coder": "SBSC: bayes, l1 or reweighted",
    "n_atoms": "SBSC: atoms in each class",
}


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    arguments, rest = parser.parse_known_args(argv)
    # In "MODEL --json DATA", argparse takes the optional MODEL to be absent.
    if getattr(arguments, "model", "") is None and rest and not rest[0].startswith("--"):
        arguments.model, arguments.data = arguments.data, rest.pop(0)
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if arguments.command is None:
        parser.print_help()
        parser.exit()
    return arguments


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bayes-sparse",
        description="Sparse Bayesian classification and feature selection, from files.",
        epilog=_examples([examples[0] for examples in _EXAMPLES.values()])
        + "\n\nEach command has its own --help.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"bayes-sparse {__version__}")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")

    def command(name: str, summary: str, usage: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=summary[0].upper() + summary[1:] + ".",
            usage=f"bayes-sparse {name} {usage} [options]",
            epilog=_examples(_EXAMPLES[name]),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # An abbreviation would become a promise.
        )

    demo = command("demo", "try both engines on bundled data, and check one by MCMC", "[-o FOLDER]")
    demo.add_argument(
        "-o",
        "--output",
        default="bayes-sparse-demo",
        metavar="FOLDER",
        help="where to save the figures (default: %(default)s)",
    )
    _add_common(demo, report=False)

    fit = command("fit", "train a model and save it", "DATA -o MODEL")
    fit.add_argument("data", metavar="DATA", help=_DATA_HELP)
    fit.add_argument("-o", "--output", required=True, metavar="MODEL", help="the file to write")

    predict = command("predict", "print predictions for new samples as CSV", "MODEL DATA")
    predict.add_argument("model", metavar="MODEL")
    predict.add_argument("data", metavar="DATA", help=_DATA_HELP)
    predict.add_argument(
        "--interval",
        type=_share,
        metavar="P",
        help="for a regression or for survival, add limits that hold P, as 0.95",
    )
    predict.add_argument(
        "--times", type=_times, metavar="T,T,...", help="add the probability of survival to each"
    )
    _add_output(predict)
    _add_common(predict, report=False)
    _add_reading(predict, training=False)

    evaluate = command(
        "evaluate", "score a model on a test file, or by cross-validation", "[MODEL] DATA"
    )
    _add_model_and_data(evaluate, "without it, models are fitted to folds of DATA")
    evaluate.add_argument(
        "--cv",
        "--folds",
        type=_integer(2),
        metavar="K",
        help="cross-validate in K folds (default without MODEL: 5); whole --groups are held out",
    )

    select = command("select", "list the features that matter, as CSV", "MODEL | DATA")
    select.add_argument(
        "source", metavar="MODEL | DATA", help="a GAMP model, or data to fit one to"
    )
    _add_selection(select)
    _add_summaries(command("summaries", "select features from published z-scores or sums", "FILE"))

    validate = command("validate", "check a GAMP model against MCMC", "[MODEL] DATA")
    _add_model_and_data(validate, "without it, one is fitted to DATA")
    for part in ("features", "rows"):
        validate.add_argument(
            f"--max-{part}",
            type=_integer(2),
            metavar="N",
            help=f"up to N {part}, check by NumPyro; beyond, by the compiled sampler",
        )
    validate.add_argument("--class", dest="of_class", metavar="LABEL", help="for --multiclass ovr")

    for scores in (fit, select):
        scores.add_argument(
            "--cv",
            type=_integer(0),
            metavar="K",
            help="also score the model in K held-out folds (default: 5 for a GAMP report, else 0)",
        )
        _add_ratios(scores)
    for trains in (fit, evaluate, select, validate):
        _add_common(trains, report=True)
        _add_reading(trains, training=True)
        _add_training(trains)
    return parser


def _examples(lines: list[str]) -> str:
    return "examples:\n" + "\n".join(f"  bayes-sparse {line}" for line in lines)


def _add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help="write here, not to standard output")


def _add_selection(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--threshold", type=_share, metavar="P", help="least inclusion probability (default: 0.5)")
    add("--top", type=_integer(1), metavar="K", help="the K most probable features")
    add("--fdr", type=_share, metavar="Q", help="expected false discovery rate")
    _add_output(parser)


def _add_ratios(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("a table for a paper").add_argument
    add("--ratios", action="store_true", help="odds, rate or hazard ratios in place of weights")
    add(
        "--reference",
        action="append",
        default=[],
        type=_pair,
        metavar="COLUMN=LEVEL",
        help="the level that a category's others are compared with; repeatable",
    )
    add("--positive", metavar="LABEL", help="the one of two classes whose odds are meant")


def _add_summaries(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="FILE", help="a table of z-scores; or NPZ or MATLAB with XtX, Xty, yty")
    of_panel = parser.add_mutually_exclusive_group().add_argument
    of_panel("--panel", metavar="FILE.bed", help="PLINK genotypes, which give the correlations")
    of_panel("--correlation", metavar="FILE", help="the signed correlations of the features")
    of_regions = parser.add_mutually_exclusive_group().add_argument
    of_regions("--region", metavar="CHR:START-END", help="default: each chromosome of the panel")
    of_regions("--regions", metavar="FILE", help="a chromosome, a start and an end on each row")
    add("--prior-weights", metavar="COLUMN", help="each variant's relative prior probability")
    add("--n", type=_integer(3), metavar="N", help="the study's size (default: the column N)")
    add("--z", metavar="COLUMN", help="the z-scores (default: z, or else beta over se)")
    add("--id", metavar="COLUMN", help="the names of the features")
    add("--matrix", metavar="NAME", help="the array of correlations in an NPZ or MATLAB file")
    _add_selection(parser)
    _add_common(parser, report=True)
    _add_settings(
        parser.add_argument_group("model").add_argument, ("prior", "engine", "background")
    )


def _add_model_and_data(parser: argparse.ArgumentParser, model_help: str) -> None:
    parser.add_argument("model", nargs="?", metavar="MODEL", help=model_help)
    parser.add_argument("data", metavar="DATA", help=_DATA_HELP)


def _add_common(parser: argparse.ArgumentParser, *, report: bool) -> None:
    add = parser.add_argument
    add("--json", action="store_true", help="print the result as JSON")
    if report:
        add("--report", metavar="PAGE.html", help="also write a self-contained page with plots")
    add("--seed", type=_integer(0, 2**32 - 1), default=0, metavar="N", help="default: 0")
    add("--jobs", type=int, default=-1, metavar="N", help="threads (default: -1, every core)")
    add("-q", "--quiet", action="store_true", help="show no progress or notes, only warnings")


def _add_reading(parser: argparse.ArgumentParser, *, training: bool) -> None:
    add = parser.add_argument_group(
        "reading data",
        "A COLUMN is a name, or a position from 1 (-1 is the last). What you leave out is\n"
        "taken from the model, or worked out from the file.",
    ).add_argument
    add("--label", metavar="COLUMN", help="the labels" + ("" if training else ", to be ignored"))
    add("--id", metavar="COLUMN", help="sample names, carried through to predictions; 0 for none")
    add(
        "--groups",
        "--group",
        action="append",
        metavar="COLUMN",
        help="the patient or batch of each sample, which gets an intercept; repeatable",
    )
    add("--strata", metavar="COLUMN", help="for survival: each value has its own baseline hazard")
    add("--ignore", action="append", default=[], metavar="COLUMN", help="not a feature; repeatable")
    add("--samples-in-columns", "--transpose", action="store_true", help="as in expression data")
    add("--label-file", metavar="FILE", help="a table joined on ids, or one label per line")
    add("--offset", metavar="COLUMN", help="added to the linear predictor, such as log exposure")
    add("--kinship", metavar="FILE", help="how alike each sample is to each one of training")
    if training:
        add("--time", metavar="COLUMN", help="for survival, in place of --label")
        add("--event", metavar="COLUMN[=VALUE]", help="1, or VALUE, if the time ended in the event")
        add("--entry", metavar="COLUMN", help="the time after which the sample was at risk")
        add("--weights", metavar="COLUMN", help="how much each sample counts; see --weighting")
        codes = "numbers that are codes, not amounts; repeatable"
        add(
            "--category",
            dest="categories",
            action="append",
            default=[],
            metavar="COLUMN",
            help=codes,
        )
        add("--drop-unlabelled", action="store_true", help="leave out samples with no label")
        add("--feature-names", metavar="FILE", help="line k names feature k")
    add("--header", type=_integer(0), metavar="ROW", help="the row of names; 0 for none")
    add("--sheet", metavar="NAME", help="Excel sheet")
    add("--delimiter", metavar="CHARACTER", help="or 'tab' or 'space'")
    add("--decimal", choices=(".", ","), metavar="MARK", help="decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="such as cp1251 or shift-jis")
    add("--index-base", type=int, choices=(0, 1), help="index of a LIBSVM file's first feature")
    add("--matrix", metavar="NAME", help="the array of features in an NPZ or MATLAB file")


def _add_training(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "preprocessing, in this order; saved with the model"
    ).add_argument
    add(
        "--impute",
        action="store_true",
        help="fill gaps by a step of their own, even if none is seen",
    )
    add("--log", action="store_true", help="log(1 + x), mirrored for negative x")
    add("--tfidf", action="store_true", help="sublinear TF-IDF of counts")
    add("--standardize-within-groups", action="store_true", help="mean 0, variance 1 in each")
    add("--column-major", action="store_true", help="pixels run down columns, as in MATLAB")
    add("--image-shape", type=_shape, metavar="HxW", help="each sample is an image, such as 16x16")
    add("--grid", type=_integer(1), metavar="N", help="N x N SIFT descriptors; 3 suits faces")

    add = parser.add_argument_group("model").add_argument
    add("--method", choices=("auto", "gamp", "sbsc"), help="auto: sbsc for images, else gamp")
    add("--task", choices=("auto", "classification", "regression"), help="auto: from the labels")
    add(
        "--smooth",
        action="append",
        metavar="COLUMN",
        help="give a numeric feature a curve, or 'all' of them; repeatable",
    )
    add(
        "--interactions", action="append", metavar="A:B", help="a pair to try, or 'all'; repeatable"
    )
    add(
        "--slopes",
        action="append",
        metavar="COLUMN",
        help="each of --groups has its own; repeatable",
    )
    add("--order", metavar="LOW,...,HIGH", help="of the classes, for --likelihood ordinal")
    _add_settings(add, SETTINGS)


def _add_settings(add: Callable[..., object], names: Iterable[str]) -> None:
    add("--max-time", type=_seconds, metavar="SECONDS", help="stop each fit then, with a warning")
    for name in names:
        kind = {"n_atoms": _integer(1), "background": _choice}.get(name, str)
        is_switch: dict[str, Any] = {"nargs": "?", "const": True} if name == "background" else {}
        add(
            f"--{name.replace('_', '-')}",
            type=kind,
            metavar="VALUE",
            help=SETTINGS[name].format_map(_registered()),
            **is_switch,
        )
    add(
        "--set",
        action="append",
        default=[],
        type=_setting,
        metavar="NAME=VALUE",
        help="any other option of the estimator, such as class_weight=balanced; repeatable",
    )


@cache
def _registered() -> dict[str, str]:
    """The names in each table of the registry. It is read as text, since it imports numba."""
    source = (Path(__file__).parent.parent / "models" / "registry.py").read_text("utf-8")
    return {
        ast.unparse(line.target): ", ".join(ast.literal_eval(key) for key in line.value.keys if key)
        for line in ast.parse(source).body
        if isinstance(line, ast.AnnAssign) and isinstance(line.value, ast.Dict)
    }


def _integer(least: int, most: float = float("inf")) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not least <= int(text) <= most:
            bound = f"at least {least}" if int(text) < least else f"at most {most}"
            raise argparse.ArgumentTypeError(f"must be {bound}, not {text}")
        return int(text)

    return integer


def _choice(text: str) -> bool | str:
    meanings: dict[str, bool | str] = {
        "auto": "auto",
        "yes": True,
        "true": True,
        "no": False,
        "false": False,
    }
    if text.casefold() not in meanings:
        raise argparse.ArgumentTypeError(f"must be auto, yes or no, not {text}")
    return meanings[text.casefold()]


def _share(text: str) -> float:
    if not re.fullmatch(r"0?\.\d+|[01](\.0*)?|\d(\.\d+)?e-0*[1-9]\d*", text):
        raise argparse.ArgumentTypeError(f"must be a number from 0 to 1, not {text}")
    return float(text)


def _seconds(text: str) -> float:
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)(e-?\d+)?", text) or float(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a positive number of seconds, not {text}")
    return float(text)


def _times(text: str) -> list[float]:
    if not all(re.fullmatch(r" *(\d+\.?\d*|\.\d+)(e-?\d+)?", part) for part in text.split(",")):
        raise argparse.ArgumentTypeError(f"must be times such as 365,730, not {text}")
    return list(dict.fromkeys(map(float, text.split(","))))


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"must be COLUMN=LEVEL, not {text}")
    return name, value


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[1-9]\d{0,5}([xX×,][1-9]\d{0,5}){1,2}", text):
        raise argparse.ArgumentTypeError(f"must be like 16x16 or 32x32x3, not {text}")
    return tuple(map(int, re.findall(r"\d+", text)))


def _setting(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"must be NAME=VALUE, not {text}")
    try:
        spelled = value.capitalize() if value in ("true", "false", "none") else value
        return name.replace("-", "_"), ast.literal_eval(spelled)
    except (ValueError, SyntaxError):
        return name.replace("-", "_"), value
