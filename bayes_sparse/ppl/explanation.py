"""What recognition makes of a model, in the user's terms."""

from dataclasses import dataclass

from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse.ppl.recognition.coding import RecognisedCoding
from bayes_sparse.ppl.recognition.effects import effects
from bayes_sparse.ppl.recognition.reading import Reading
from bayes_sparse.ppl.recognition.recognise import recognise
from bayes_sparse.ppl.tracing import TracedModel


@dataclass(frozen=True, repr=False)
class Explanation:
    """`roles` says what each site is. `refusals` says why each other method cannot be used."""

    methods: tuple[str, ...]
    roles: dict[str, str]
    refusals: dict[str, str]

    @property
    def recognised(self) -> bool:
        """Whether `infer` would use an engine of ours, and not NumPyro's MCMC."""
        return self.methods != ("mcmc",)

    @property
    def reason(self) -> str:
        """The site that prevents that and how to rewrite it, or else nothing."""
        return "" if self.recognised else self.refusals["gibbs"]

    def __repr__(self) -> str:
        if not self.recognised:
            return f"Only MCMC solves this model. {self.reason}"
        width = max(map(len, self.roles))
        lines = [f"Solved by {', '.join(self.methods)}."]
        lines += [f"  {name:{width}}  {role}" for name, role in self.roles.items()]
        if "ep" in self.refusals:
            lines.append(f"Not by ep or gamp: {self.refusals['ep']}")
        return "\n".join(lines)


def explain_model(model: TracedModel) -> Explanation:
    methods, roles, refusals = list[str](), dict[str, str](), dict[str, str]()
    for names in (("gibbs",), ("ep", "gamp"), ("vem",)):
        try:
            recognition = recognise(model, names[0])
        except UnsupportedModel as error:
            refusals |= dict.fromkeys(names, str(error))
            continue
        methods += names
        roles = roles or (
            _coding(recognition)
            if isinstance(recognition, RecognisedCoding)
            else _roles(recognition.reading)
        )
    ordered = {name: roles[name] for name in model.sites if name in roles}
    return Explanation((*methods, "mcmc"), ordered, refusals)


def _counted(n: int, noun: str) -> str:
    return f"{n} {noun}{'s' * (n != 1)}"


def _roles(reading: Reading) -> dict[str, str]:
    model, roles = reading.sites.model, {}
    for name, span in reading.hyperparameters.items():
        roles[name] = _counted(span.stop - span.start, "hyperparameter")
    for name, span in reading.locals.items():
        noun = "indicator" if model.latent[name].is_discrete else "local scale"
        roles[name] = _counted(span.stop - span.start, noun)
    for effect in effects(reading):
        site = model.latent[effect.site]
        roles[site.name] = _counted(site.value.size, f"{type(site.family).__name__} weight")
        roles[site.name] += f", switched by {effect.indicator}" if effect.indicator else ""
    for name, site in model.observed.items():
        parts = [x for x in reading.sources if x.site == name]
        most = max(len(x.predictors) for x in parts)
        rows = sum(len(x.predictors[0]) for x in parts if x.predictors) or site.value.size
        roles[name] = f"{_counted(rows, 'row')} with {_counted(most, 'linear predictor')}"
    return roles


def _coding(coding: RecognisedCoding) -> dict[str, str]:
    sites = coding.sites
    roles = {sites.observed: "signals", sites.codes: "Laplace codes", sites.rates: "their rates"}
    roles |= {sites.dictionary: "dictionaries"} if sites.dictionary else {}
    return roles | dict.fromkeys(sites.hyperparameters, "1 hyperparameter")
