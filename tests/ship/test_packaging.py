"""commval as users install it: from a wheel or a git URL, away from the checkout."""

import json
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

from image.requirements import requirements
from lab import tools
from lab.api import condition
from lab.processes import LOOPBACK, Process
from tests.diagnosis.conftest import RECORDED
from tests.ship.installs import Install

pytestmark = pytest.mark.slow

PACKAGES = (
    "commval",
    "cli/commval_cli",
    "operator/commval_operator",
    "workloads/commval_workloads",
)
EXTRAS = ("operator", "cuda")
SLOW_RACK = tools.REPOSITORY / "tests/importers/samples/written/table-slow-rack.txt"
SPEC = """
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata: {name: installed}
spec: {profile: quick, workloads: [{type: mnnvl-memory}], timeouts: {stall: 5m}}
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that the test sees changes not yet committed."""
    folder = tmp_path_factory.mktemp("source") / "commval"
    shutil.copytree(tools.REPOSITORY, folder, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    shutil.copy(tools.REPOSITORY / ".gitignore", folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Test"]):
        subprocess.run([*git, *step], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built through the source distribution, which so must be complete too."""
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "build", "--no-isolation", f"--outdir={folder}", repository]
    subprocess.run(build, check=True, cwd=folder)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, repository, wheel, tmp_path_factory):
    install = Install(tmp_path_factory.mktemp(request.param), [*requirements(*EXTRAS), "hatchling"])
    # Older pips refuse a git URL without a host.
    url = wheel.as_uri() if request.param == "wheel" else f"git+file://localhost{repository}"
    return install.pip_install(f"commval[{','.join(EXTRAS)}] @ {url}")


@pytest.fixture(scope="module")
def core_only(wheel, tmp_path_factory):
    return Install(tmp_path_factory.mktemp("core"), requirements()).pip_install(wheel)


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC)
    return tmp_path / "spec.yaml"


def test_the_wheel_holds_every_file_of_the_packages_and_nothing_else(repository, wheel):
    expected = {
        str(file.relative_to((repository / package).parent))
        for package in PACKAGES
        for file in (repository / package).rglob("*")
        if file.is_file()
    }
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert held == expected
    for kind in ("kernels/", "baselines", "templates/"):
        assert any(kind in name and not name.endswith(".py") for name in held), kind


def test_the_checkout_does_not_leak_in(installed):
    names = ", ".join(package.split("/")[-1] for package in PACKAGES)
    code = f"import {names}\nfor package in {names}: print(package.__file__)"
    paths = installed.run("python", "-c", code).stdout.split()
    assert [path.startswith(str(installed.libraries)) for path in paths] == [True] * len(PACKAGES)


@pytest.mark.mpi
def test_run_passes(installed, spec):
    result = installed.run("commval", "run", spec, "--backend=cpu", "--ranks=2", "--output=json")
    assert result.returncode == 0, result.stdout + result.stderr
    [workload] = json.loads(result.stdout)["groups"][0]["workloads"]
    assert workload["measurements"]


def check_analyze(install):
    """A slow rack fails only by a shipped baseline, and the page needs the templates."""
    result = install.run("commval", "analyze", SLOW_RACK, "--output=html")
    assert result.returncode == 1, result.stderr
    assert "<html" in result.stdout
    assert "LowBandwidth" in result.stdout


def test_analyze_finds_a_slow_rack(installed):
    check_analyze(installed)


def test_analyze_needs_no_extra(core_only):
    check_analyze(core_only)


def test_diagnose_needs_no_extra(core_only, tmp_path):
    with tarfile.open(RECORDED / "stuck.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    result = core_only.run("commval", "diagnose", tmp_path)
    assert "Rank 5 held the job up" in result.stdout, result.stderr


def test_a_kernel_compiles(installed):
    code = "from commval_workloads.backends.cuda import compiler as c\n"
    result = installed.run("python", "-c", code + "print(c.cubin(c.DATA, 'sm_100')[1:4].decode())")
    assert result.stdout == "ELF\n", result.stderr


@pytest.mark.lab
def test_the_operator_reaches_a_verdict(installed, lab, spec):
    lab.operator.stop()
    command = [installed.bin / "python", "-m", "commval_operator", "run"]
    command += [f"--namespace={lab.namespace}", "--workloads-image=none"]
    command += [f"--bind-address={LOOPBACK}"]
    command += [f"--{name}-port={lab.ports.reserve()}" for name in ("metrics", "health")]
    kubeconfig = lab.service_account_kubeconfig("commval")
    environment = {**installed.environment(), "KUBECONFIG": str(kubeconfig)}
    operator = Process(command, installed.folder / "operator.log", environment)
    try:
        lab.kubectl("apply", "-f", spec)
        operator.wait_until(
            lambda: condition(lab.api.get("CommValidation", "installed"), "Complete"), "operator"
        )
    finally:
        operator.kill()
    as_user = f"--kubeconfig={lab.kubeconfig}"
    result = installed.run("kubectl-commval", "report", "installed", as_user)
    assert result.returncode == 3, "with no GPU nodes, nothing was tested"
    assert "Inconclusive" in result.stdout.title()


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        (["commval", "run", "SPEC", "--backend=cpu"], "workloads"),
        (["commval", "run", "SPEC", "--backend=cuda"], "cuda"),
        (["commval", "plan", "SPEC"], "operator"),
        (["commval", "doctor"], "operator"),
        (["commval", "report", "installed"], "operator"),
        (["python", "-m", "commval_operator", "run", "--workloads-image=none"], "operator"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, list) else value,
)
def test_a_missing_extra_is_named(core_only, spec, command, extra):
    result = core_only.run(*(spec if word == "SPEC" else word for word in command))
    assert result.returncode == 2, result.stderr
    assert "pip install" in result.stderr
    assert f"[{extra}]" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_missing_mpirun_is_named(installed, spec):
    result = installed.run("commval", "run", spec, "--backend=cpu", "--ranks=2", search=())
    assert result.returncode == 2, result.stderr
    assert "install" in result.stderr
    assert "Open MPI" in result.stderr


def test_help_imports_no_heavy_library(installed):
    result = installed.run("python", "-X", "importtime", "-m", "commval", "--help")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"jinja2", "kopf", "kubernetes", "numpy", "pydantic", "torch", "yaml"}
