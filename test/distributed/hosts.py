"""Three hosts on this machine: network namespaces that are joined only to each other.

Each has a veth link to a bridge in a fourth namespace, the switch. The launcher runs on host 0.

Run as a program, this file stands in for ssh: `hosts.py FOLDER ADDRESS COMMAND...`.
"""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

ADDRESSES = ["10.0.0.1", "10.0.0.2", "10.0.0.3"]
NAMES = ["host0", "host1", "host2"]
SWITCH = 3


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


class Hosts:
    def __init__(self, folder):
        """The folder's name must be unique, since it names the namespaces."""
        self.folder = Path(folder)
        self.spaces = [f"{self.folder.name}-{name}" for name in [*NAMES, "switch"]]
        self.ssh = self.folder / "remote"

    @contextlib.contextmanager
    def running(self):
        with contextlib.ExitStack() as stack:
            for host, space in enumerate(self.spaces):
                ip("netns", "add", space)
                stack.callback(ip, "netns", "delete", space)
                stack.callback(self.kill, host)
            self._connect()
            yield self

    def _ip(self, host, words):
        return ip("-n", self.spaces[host], *words.split())

    def _connect(self):
        self._ip(SWITCH, "link add name switch up type bridge")
        for host, space in enumerate(self.spaces[:SWITCH]):
            self._ip(SWITCH, f"link add to{host} type veth peer name eth0 netns {space}")
            self._ip(SWITCH, f"link set to{host} master switch up")
            self._ip(host, f"address add {ADDRESSES[host]}/24 dev eth0")
            self._ip(host, "link set eth0 up")
            self._ip(host, "link set lo up")
            (self.folder / NAMES[host]).mkdir()
        table = zip(["127.0.0.1", *ADDRESSES], ["localhost", *NAMES], strict=True)
        (self.folder / "names").write_text("".join(f"{a} {name}\n" for a, name in table))
        program = shlex.join([sys.executable, __file__, str(self.folder)])
        self.ssh.write_text(f'#!/bin/sh\nexec {program} "$@"\n')
        self.ssh.chmod(0o755)
        subprocess.run(self.command(0, "true"), check=True, capture_output=True, text=True)

    def command(self, host, line):
        """Runs a line of shell with the host's own name, shared memory and temporary files."""
        folder = shlex.quote(str(self.folder))
        setup = (
            f"set -e; hostname {NAMES[host]}; mount --bind {folder}/names /etc/hosts; "
            f"mount -t tmpfs shm /dev/shm; export TMPDIR={folder}/{NAMES[host]}; set +e"
        )
        private = ["unshare", "--uts", "--ipc", "--mount"]
        return ["ip", "netns", "exec", self.spaces[host], *private, "sh", "-c", f"{setup}; {line}"]

    def cut(self, host):
        """Its packets vanish, and no interface goes down, so nothing tells either side."""
        self._ip(SWITCH, f"link set to{host} nomaster")
        (self.folder / f"cut{host}").touch()

    def traffic(self, host):
        """The bytes that it has received and sent on its veth link."""
        counters = json.loads(self._ip(host, "-json -stats link show eth0"))[0]["stats64"]
        return counters["rx"]["bytes"], counters["tx"]["bytes"]

    def processes(self, host):
        return [int(pid) for pid in ip("netns", "pids", self.spaces[host]).split()]

    def kill(self, host):
        while pids := self.processes(host):
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def left(self):
        """The processes on all hosts, but for an ssh that hangs on the cut."""
        lines = []
        for pid in (pid for host in range(SWITCH) for pid in self.processes(host)):
            with contextlib.suppress(OSError):
                lines.append(Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " "))
        return [line for line in lines if line and __file__ not in line]


def ssh(folder, *words):
    """As with ssh, signals do not reach the command, and its end is not seen across a cut."""
    hosts = Hosts(folder)
    name, *line = (word for word in words if word != "-x")
    host = NAMES.index(name)
    status = subprocess.call(hosts.command(host, " ".join(line)), start_new_session=True)
    while (hosts.folder / f"cut{host}").exists():
        time.sleep(1)
    return status


if __name__ == "__main__":
    sys.exit(ssh(*sys.argv[1:]))
