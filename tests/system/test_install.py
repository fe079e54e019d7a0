"""`meson install`, the Debian packages, and the shell completion and manual pages in those."""

import os
import re
import sys

import pytest

from support.programs import output_of
from testbed.client import Client, recording
from testbed.paths import BUILD, ROOT
from tracegen.config import Config
from tracegen.random_execution import random_execution
from tracegen.truth import instruction_count


def commands(client):
    found = re.findall(r"^  (\w+)  ", client.run("--help").stdout, re.M)
    assert {"push", "samples", "forward"} <= set(found)
    return found


def assert_decodes(program, directory):
    """From another directory, and with nothing on the PATH."""
    walker = random_execution(1, Config())
    walker.write(directory)
    expected = sum(map(instruction_count, walker.truth.values()))
    result = Client(program).run("status", "-i", *recording(directory), "--json", cwd="/", env={})
    assert f'"instructions":{expected},' in result.stdout


def test_meson_install(tmp_path):
    output_of("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", tmp_path / "root")
    installed = {path.name: path for path in (tmp_path / "root").rglob("*") if path.is_file()}
    assert {"auxtraced.service", "auxtraced.socket", "org.auxtrace.varlink"} <= set(installed)
    daemon = installed["auxtraced"]
    assert f"ExecStart=/{daemon.relative_to(tmp_path / 'root')}\n" in (
        installed["auxtraced.service"].read_text()
    )
    output_of(daemon, "--check-config", "--config", installed["auxtraced.conf"])
    assert_decodes(installed["auxtrace"], tmp_path)


def complete(program, *words):
    script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1));'
    script += '_auxtrace "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"'
    return output_of("bash", "-c", script, ROOT / "tools/completion.bash", program, *words).split()


def test_completion_knows_every_command_and_option(auxtrace, auxtraced_path):
    assert complete(auxtrace.program, "") == commands(auxtrace)
    assert complete(auxtrace.program, "sta") == ["stacks", "status"]
    assert complete(auxtrace.program, "status", "--decoder", "o") == ["opencsd"]
    assert complete(auxtrace.program, "push", "perf") == []
    assert complete(auxtraced_path, "--c") == ["--config", "--check-config"]
    for command in commands(auxtrace):
        options = auxtrace.run(command, "--help").stdout.partition("\n\n")[2]
        described = re.findall(r"^ +(?:-., )?(--[\w-]+)(?: \S+)?(?:  |$)", options, re.M)
        assert "--help" in described
        assert set(complete(auxtrace.program, command, "--")) >= set(described)


class Root:
    """A directory that dpkg installs into, so that the system stays as it is."""

    def __init__(self, path):
        self.path = path
        for folder in "info", "updates":
            (path / "var/lib/dpkg" / folder).mkdir(parents=True)
        (path / "var/lib/dpkg/status").touch()
        # debhelper's scripts would talk to a running systemd whatever the root, and add a group.
        self._inert = path.parent / "inert"
        self._inert.mkdir()
        for name in "systemctl", "deb-systemd-invoke", "systemd-sysusers":
            (self._inert / name).symlink_to("/bin/true")

    def dpkg(self, *arguments):
        forced = "--force-depends,not-root,script-chrootless,bad-path"
        command = ["dpkg", f"--root={self.path}", "--log=/dev/null", forced, *arguments]
        return output_of(*command, env=os.environ | {"PATH": f"{self._inert}:{os.environ['PATH']}"})

    def files(self):
        found = (path for path in self.path.rglob("*") if path.is_symlink() or path.is_file())
        names = (str(path.relative_to(self.path)) for path in found)
        return {name for name in names if not name.startswith("var/lib/dpkg/")}


@pytest.fixture
def root(tmp_path):
    packages = sorted(ROOT.glob("build-package/*.deb"))
    assert packages, "run ./dev package"
    root = Root(tmp_path / "root")
    root.dpkg("--install", *(path for path in packages if "dbgsym" not in path.name))
    return root


@pytest.mark.package
def test_the_packages_install_work_and_leave_nothing(root, tmp_path):
    assert root.files() >= {
        "etc/auxtraced.conf",
        "etc/systemd/system/sockets.target.wants/auxtraced.socket",
        "lib/systemd/system/auxtraced.service",
        "usr/share/bash-completion/completions/auxtrace",
        "usr/share/man/man8/auxtraced.8.gz",
    }
    assert not [name for name in root.files() if ".wants/auxtrace-" in name]
    assert_decodes(root.path / "usr/bin/auxtrace", tmp_path)
    root.dpkg("--purge", "auxtrace", "auxtraced", "libauxtrace0", "libauxtrace-dev")
    assert root.files() == set()


@pytest.mark.package
def test_the_manual_pages_have_every_option(root):
    client = Client(root.path / "usr/bin/auxtrace")
    for command in commands(client):
        page = output_of("zcat", root.path / f"usr/share/man/man1/auxtrace-{command}.1.gz")
        options = set(re.findall(r"--[\w-]+", client.run(command, "--help").stdout))
        assert "--help" in options
        assert f"\nauxtrace-{command} \\- " in page
        assert options <= set(re.findall(r"--[\w-]+", page.replace("\\-", "-")))


@pytest.mark.package
def test_the_packaged_programs_count_the_reference_traces(root, traces, shared_tools):
    environment = os.environ | {"AUXTRACE": str(root.path / "usr/bin/auxtrace")}
    cases = traces.glob("emulated/*")
    scores = output_of(
        sys.executable, shared_tools / "score", "counts", *cases, cwd="/", env=environment
    )
    assert scores.endswith(" passed, 0 failed\n")
