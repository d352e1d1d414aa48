"""Machines as namespaces on a bridge, which exists only in the tests' own network namespace."""

import subprocess
from contextlib import contextmanager

GATEWAY = "10.99.0.1"
_BRIDGE = "testbridge"


def run_ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)


@contextmanager
def open_bridge():
    run_ip(f"link add {_BRIDGE} type bridge")
    try:
        run_ip(f"address add {GATEWAY}/24 dev {_BRIDGE}")
        run_ip(f"link set {_BRIDGE} up")
        yield
    finally:
        run_ip(f"link delete {_BRIDGE}")


class Machine:
    """It has its own address, processes, home, /run and /var. Other directories are shared.

    As on Debian and Ubuntu, its host name resolves to 127.0.1.1.
    """

    def __init__(self, processes, name, address):
        self.name = name
        self.address = address
        self.home = processes.directory / name
        self._processes = processes
        self.home.mkdir()
        (self.home / "hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {name}\n")
        (self.home / "passwd").write_text(
            f"root:x:0:0::{self.home}:/bin/bash\nsshd:x:999:65534::/:/bin/false\n"
        )
        script = [
            f"hostname {name}",
            *(f"mount --bind {self.home}/{file} /etc/{file}" for file in ("hosts", "passwd")),
            *(f"mount -t tmpfs none {directory}" for directory in ("/run", "/var")),
            "mkdir /run/sshd /var/empty",
            "echo ready",
            "while true; do sleep 1000; done",
        ]
        self.root = processes.start(
            *("unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"),
            *("bash", "-c", " && ".join(script)),
        )
        self.root.wait_until(lambda: "ready" in self.root.output)
        self._init_id = min(process.pid for process in self.root.list_descendants())
        link = f"veth{self._init_id}"
        run_ip(f"link add {link} type veth peer name eth0 netns {self._init_id}")
        run_ip(f"link set {link} master {_BRIDGE} up")
        commands = ["link set lo up", f"address add {address}/24 dev eth0", "link set eth0 up"]
        commands.append(f"route add default via {GATEWAY}")
        self.start("sh", "-c", " && ".join(f"ip {line}" for line in commands)).wait_for_exit()

    def start(self, *command, **environment):
        enter = ["nsenter", f"--target={self._init_id}", "--net", "--uts", "--pid", "--mount"]
        return self._processes.start(
            *enter, f"--wd={self.home}", *command, HOME=self.home, **environment
        )
