"""The study file."""

import tomllib
from hashlib import sha256
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import tomli_w
from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from .columns import Columns
from .errors import FedlungError
from .extraction import Extraction
from .inclusion import Rule
from .labels import MOST_CLASSES, label_key
from .methods.catalogue import METHODS, method_named
from .settings import Settings, unknown_name
from .standardisation import Form

FORMAT = 1
MOST_CANDIDATES = 200


def _beside_the_study(path: Path, info: ValidationInfo) -> Path:
    return ((info.context or Path()) / path.expanduser()).absolute()


ListPath = Annotated[Path, AfterValidator(_beside_the_study)]


class SiteSettings(Settings):
    cases: ListPath | None = None
    role: Literal["trains", "validates"] = "trains"
    labels: dict[str, str] = {}  # this site's name for a class -> the study's


class Candidate(NamedTuple):
    method: str
    settings: Settings
    varied: dict[str, Any]  # the settings that tell it from the method's other candidates


class Study(Settings):
    format: Literal[1] = FORMAT
    name: str = "Study"
    synthetic: bool = False

    cases: ListPath | None = None
    split: Annotated[int, Field(ge=1)] | Literal["paper"] | None = None
    site: dict[str, SiteSettings] = {}
    validation: ListPath | None = None
    calibration: ListPath | None = None
    columns: Columns = Columns()
    ids_are_per_site: bool = False

    classes: list[str] = Field(default=[], max_length=MOST_CLASSES)
    labels: dict[str, str] = {}
    include: dict[str, Rule] = {}
    extraction: Extraction | None = None

    standardisation: Form = "adjusted"
    methods: dict[str, dict[str, Any]] = Field(default={"logistic": {}, "dsae": {}}, min_length=1)
    folds: int = Field(default=5, ge=2, le=20)
    seed: int = Field(default=0, ge=0, lt=2**63)

    smallest_cell: int = Field(default=5, ge=1)
    secure_aggregation: bool = False  # always on in deployment
    epsilon: Literal["none"] | None = None  # a deployed study has to state it

    @field_validator("methods", mode="before")
    @classmethod
    def _names_alone(cls, methods: Any) -> Any:
        names = [methods] if isinstance(methods, str) else methods
        return {str(name).casefold(): {} for name in names} if isinstance(names, list) else methods

    @field_validator("methods")
    @classmethod
    def _known_methods(cls, methods: dict[str, Any]) -> dict[str, Any]:
        for name in methods.keys() - METHODS:
            raise ValueError(unknown_name("method", name, list(METHODS)))
        return methods

    @model_validator(mode="after")
    def _distinct_classes(self) -> Self:
        if len(self.classes) == 1 or len(set(map(label_key, self.classes))) < len(self.classes):
            raise ValueError(f"classes: name two or more, each once, not {self.classes}.")
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            table = tomllib.loads(path.read_text("utf-8-sig"))
        except OSError as error:
            raise FedlungError(f"{path}: cannot be read: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise FedlungError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
        except tomllib.TOMLDecodeError as error:
            hint = " Write Windows paths in single quotes." if "\\" in str(error) else ""
            raise FedlungError(f"{path}: not valid TOML: {error}.{hint}") from None
        if table.get("format", FORMAT) != FORMAT:
            raise FedlungError(
                f"{path}: it is in format {table['format']!r}, and this fedlung reads format "
                f"{FORMAT}. Upgrade fedlung."
            )
        study = cls.checked({"name": path.stem, **table}, path, context=path.parent)
        study.candidates(path)
        return study

    def changed(self, **changes: Any) -> Self:
        return self.checked({**dict(self), **changes}, self.name)

    def candidates(self, source: object = None) -> list[Candidate]:
        """Every method at every combination of its listed settings, the fallback first."""
        found = []
        for name in sorted(self.methods, key=lambda name: name != "logistic"):
            place = f"{source or self.name}: methods.{name}"
            grid = self._grid(name)
            for values in product(*grid.values()):
                table = dict(zip(grid, values, strict=True))
                settings = method_named(name).SETTINGS.checked(table, place)
                varied = {key: getattr(settings, key) for key in grid if len(grid[key]) > 1}
                found.append(Candidate(name, settings, varied))
                if len(found) > MOST_CANDIDATES:
                    raise FedlungError(f"{place}: over {MOST_CANDIDATES} combinations to try.")
            if not all(grid.values()):
                raise FedlungError(f"{place}: a list of values to try is empty.")
        return found

    def as_toml(self) -> str:
        """The study with every default written out."""
        table = self.model_dump(mode="json", exclude_none=True)
        for name in self.methods:
            method = method_named(name)
            table["methods"][name] = (
                method.SETTINGS().model_dump() | method.GRID | self.methods[name]
            )
        return tomli_w.dumps(table)

    def shared(self) -> Self:
        """The study as hospitals get it: without anyone's paths, and with masks on."""
        sites = {name: own.model_copy(update={"cases": None}) for name, own in self.site.items()}
        paths = dict.fromkeys(("cases", "split", "validation", "calibration"))
        return self.changed(site=sites, secure_aggregation=True, **paths)

    @property
    def digest(self) -> str:
        """What a hospital approves: a hash of every shared setting, defaults included."""
        return sha256(self.shared().as_toml().encode()).hexdigest()

    def _grid(self, method: str) -> dict[str, list[Any]]:
        table = method_named(method).GRID | self.methods[method]
        return {key: value if isinstance(value, list) else [value] for key, value in table.items()}
