import pydantic
import pytest

from shardmill import Feature, Pipeline
from shardmill.errors import PipelineError


def read(tmp_path, text):
    (tmp_path / "clicks.yaml").write_text(text)
    return Pipeline.from_file(tmp_path / "clicks.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("featurse: {a: int64}", "featurse: unknown key. Did you mean 'features'"),
        ("features: {a: {type: int64, defualt: 0}}", "features.a.defualt: .*'default'"),
        ("features: {a: flaot32}", "features.a.type: 'flaot32' is not one of .*mean 'float32'"),
        ("features: {a: double}", "Did you mean 'float32'"),
        ("features: {a: {shape: [2]}}", "features.a.type: this key is required"),
        ("features: {a: float64}", "features.a: .*encoding: raw"),
        ("features: {a: {type: string, default: 007}}", "features.a: .*put it in quotes"),
        ("features: {a: {type: int64, default: 1.5}}", "1.5 is not a value of type int64"),
        ("features: {a: {type: int64, shape: [0]}}", "features.a.shape.0: .*greater than 0"),
        ("features: {a: {type: int64, shape: [2], default: [1]}}", r"have the shape \[2\]"),
        ("features: {a: {type: string, separator: ','}}", "`separator` is for lists"),
        ("features: {a: {type: timestamp, format: yyyy}}", "strptime pattern"),
        ("features: {a: int64, a: string}", "duplicate key"),
        ("features: [", "not valid YAML"),
        ("splits: {until: {train: 2026-13-45}}", "not valid YAML"),
        ("features: {a: int64}\nsplits: {by: b, shares: {train: 1}}", "splits.by: 'b' is not a"),
        ("features: {a: float32}\nsplits: {by: a, shares: {train: 1}}", "must be a single string"),
        ("features: {a: int64}\nsplits: {by: a, shares: {a: 0.5, b: 0.6}}", "add up to 1"),
        ("features: {a: int64}\nsplits: {by: a, shares: {../x: 1}}", "splits.shares"),
        ("features: {a: int64}\noutput: {shards: 0}", "output.shards: give auto"),
        ("features: {a: int64}\noutput: {shards: {trian: 2}}", "Did you mean 'train'"),
        ("features: {a: int64}\nsource: {timezone: Europe/Berln}", "'Europe/Berlin'"),
        ("features: {a: int64}\nsample: {label: a, negatives: 0.1}", "sample.label"),
    ],
)
def test_a_mistake_gives_its_place_and_the_rule(tmp_path, text, message):
    with pytest.raises(PipelineError, match=message):
        read(tmp_path, text)


def test_credentials_in_a_path_are_refused_and_not_repeated(tmp_path):
    with pytest.raises(PipelineError, match="must not hold credentials") as refusal:
        read(tmp_path, "features: {a: int64}\noutput: s3://key:hunter2@bucket/x")
    assert "hunter2" not in str(refusal.value)


def test_python_builds_the_same_frozen_pipeline_as_a_file(tmp_path):
    text = "source: logs\nfeatures: {no: {type: string, from: a.b}}\noutput: out"
    features = {"no": Feature(type="string", from_="a.b")}
    built = Pipeline(
        name="clicks", source=tmp_path / "logs", features=features, output=tmp_path / "out"
    )
    assert read(tmp_path, text) == built
    with pytest.raises(pydantic.ValidationError):
        built.name = "other"
    with pytest.raises(PipelineError, match=r"features\.a\.rol: unknown key"):
        Pipeline(features={"a": {"type": "int64", "rol": "label"}})


def test_a_variable_in_a_path_comes_from_the_environment(tmp_path, monkeypatch):
    text = "features: {a: int64}\noutput: ${ROOT}/out"
    with pytest.raises(PipelineError, match="environment variable ROOT"):
        read(tmp_path, text).output_path  # noqa: B018
    monkeypatch.setenv("ROOT", "s3://bucket")
    assert read(tmp_path, text).output_path == "s3://bucket/out"


def test_a_folder_with_wildcards_in_its_name_is_taken_literally(cli, tmp_path):
    folder = tmp_path / "run [1]"
    (folder / "logs").mkdir(parents=True)
    (folder / "logs/a.csv").write_text("a\n1\n")
    (folder / "p.yaml").write_text("source: logs/*.csv\nfeatures: {a: int64}\noutput: out")
    assert cli("ingest", folder / "p.yaml").status == 0
    assert cli("head", folder / "out").out == '{"a": 1}\n'


@pytest.mark.parametrize("nesting", ["[*{0}, *{0}, *{0}]", "{{<<: [*{0}, *{0}, *{0}]}}"])
def test_aliases_that_expand_without_bound_are_refused(tmp_path, nesting):
    lines = [f"a{n + 1}: &a{n + 1} {nesting.format(f'a{n}')}" for n in range(14)]
    (tmp_path / "p.yaml").write_text("\n".join(["a0: &a0 {x: 1}", *lines]))
    with pytest.raises(PipelineError, match="once its aliases are expanded"):
        Pipeline.from_file(tmp_path / "p.yaml")
