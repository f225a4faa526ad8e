import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from commval.api.spec import ValidationSpec
from commval.errors import InputError
from commval.loading.loader import load_resources, parse_schedule_spec, parse_spec
from tests.api.bad_specs import ONLY_COMMVAL_SEES, SCHEMA_CAN_EXPRESS, resource

TEXT = """\
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata: {name: acceptance}  # Å
spec:
  workloads:
    - type: allreduce
      sizes: [1Mi, 8G]
      thresholds: [{size: 8GiB, minBusBandwidthGBps: 750}]
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "spec.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_resources(path)

    return load


@pytest.mark.parametrize(("spec", "field", "words"), SCHEMA_CAN_EXPRESS + ONLY_COMMVAL_SEES)
def test_a_mistake_names_its_field(spec, field, words):
    with pytest.raises(InputError) as error:
        parse_spec(spec)
    assert str(error.value).startswith(f"{field}: ")
    assert words in str(error.value)


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        f"---\n{TEXT}---\n# nothing\n",
        f"apiVersion: v1\nkind: Namespace\nmetadata: {{name: a}}\n---\n{TEXT}",
        TEXT + "  target:\n",
        json.dumps(yaml.safe_load(TEXT), indent="\t"),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [yaml.safe_load(TEXT)]}),
    ],
    ids=["plain", "crlf", "bom", "utf16", "markers", "foreign", "null", "json", "list"],
)
def test_ordinary_variants_read_alike(load, content):
    (loaded,) = load(content)
    (workload,) = loaded.spec.workloads
    assert loaded.name == "acceptance"
    assert workload.sizes == [1 << 20, 8 << 30]
    assert workload.thresholds[0].size == 8 << 30
    assert workload.thresholds[0].min_bus_bandwidth_gbps == 750


def test_several_documents_are_all_read(load):
    joined = f"\ufeff{TEXT}---\n\ufeff{TEXT.replace('acceptance', 'second')}"
    assert [loaded.name for loaded in load(joined)] == ["acceptance", "second"]


def test_every_bad_document_is_named(load):
    documents = [resource({"profle": 1}), resource({}), resource({"backend": "gpu"})]
    with pytest.raises(InputError, match=r"(?s)document 1: spec.profle.*document 3: spec.backend"):
        load(yaml.safe_dump_all(documents))


ALIAS_BOMB = "a0: &a0 [1, 1]\n" + "".join(
    f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60)
)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is empty"),
        ("# only a comment\n", "is empty"),
        ("spec: [unclosed\n", "line 2, column 1: not valid YAML"),
        ("spec:\n\tprofile: quick\n", "indent with spaces"),
        ("just words", "expected a mapping"),
        (TEXT + "  workloads: []\n", "line 9, column 3: not valid YAML: workloads is given twice"),
        (TEXT.replace("CommValidation", "ComValidation"), "kind: expected CommValidation"),
        (TEXT.replace("v1alpha1", "v1"), "apiVersion: expected commval.dev/v1alpha1"),
        (TEXT.replace("spec:", "sepc:"), "did you mean spec?"),
        (TEXT.replace("acceptance", "Rack_1"), "metadata.name: 'Rack_1' is not a Kubernetes name"),
        (TEXT + "  timeouts: {run: 1:30}\n", "'1:30' is not a duration"),
        (f"```yaml\n{TEXT}```", "Markdown fence"),
        (TEXT.replace("kind: ", "kind:\u00a0"), "no-break spaces"),
        ("apiVersion: v1\nkind: Pod\n", "only other kinds"),
        (TEXT.encode("latin-1"), "line 3: not UTF-8"),
        ("#" * (1 << 20) + "\n", "limit of 1MiB"),
        ("[" * 5000, "nested too deeply"),
        ("a: &a [*a]", "aliases"),
        (ALIAS_BOMB, "aliases"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_says_why(load, content, words):
    with pytest.raises(InputError, match=r"spec\.yaml") as error:
        load(content)
    assert words in str(error.value)


def test_an_empty_spec_is_the_standard_profile_on_gpus():
    spec = parse_spec(None)
    assert (spec.profile, spec.backend, spec.target.group_by) == ("standard", "cuda", "clique")
    assert (spec.timeouts.scheduling, spec.timeouts.run, spec.timeouts.stall) == (1800, 900, 60)


def test_a_dumped_spec_reads_back(load):
    spec = load(TEXT)[0].spec
    assert parse_spec(spec.model_dump(mode="json")) == spec


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"schedule": "61 * * * *"}, "spec.schedule: '61 * * * *' is not a cron schedule"),
        ({"schedule": "@daily", "timeZone": "Mars/Base"}, "spec.timeZone"),
        ({"schedule": "@daily", "template": {"spec": {"profle": 1}}}, "spec.template.spec.profle"),
    ],
)
def test_a_bad_schedule_names_its_field(spec, words):
    with pytest.raises(InputError) as error:
        parse_schedule_spec(spec)
    assert words in str(error.value)


WORDS = st.sampled_from(
    [field.alias for field in ValidationSpec.model_fields.values()]
    + ["type", "allreduce", "sizes", "1Gi", "thresholds", "size", "nodeNames", "stall"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS | st.integers(), inner),
    max_leaves=8,
)


@settings(deadline=None)
@given(VALUES)
def test_any_value_is_a_spec_or_an_input_error(value):
    try:
        spec = parse_spec(value)
    except InputError as error:
        assert str(error).startswith("spec")  # noqa: PT017
    else:
        assert parse_spec(spec.model_dump(mode="json")) == spec
