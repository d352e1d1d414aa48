"""Tracing a command's socket calls with strace, in a network namespace without external routes."""

import ipaddress
import re
import shutil
import subprocess
from typing import NamedTuple

# The second interface gives Ray a LAN address to prefer, as on a real machine. Both of its ends
# stay in the namespace, and there is no default route.
_NETWORK_SETUP = (
    "ip link set lo up && ip link add lan type veth peer name far && "
    "ip address add 192.0.2.1/24 dev lan && ip link set lan up && ip link set far up"
)
_UNSHARE = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    _NETWORK_SETUP + ' && exec "$@"',
    "-",
]
_SYSTEM_CALLS = "trace=bind,connect,sendto,sendmsg,sendmmsg"
_ADDRESS = re.compile(r'sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"')
_DNS_PORT = 53


class SocketCall(NamedTuple):
    name: str
    address: str
    port: int

    @property
    def is_external(self):
        """A DNS query counts even when the resolver is local."""
        address = ipaddress.ip_address(self.address.removeprefix("::ffff:"))
        return not address.is_loopback or self.port == _DNS_PORT


def is_tracing_available():
    has_tools = all(map(shutil.which, ("strace", "unshare", "ip")))
    return has_tools and subprocess.run([*_UNSHARE, "true"]).returncode == 0


def create_traced_command(command, trace_path):
    strace = ["strace", "--follow-forks", "--seccomp-bpf", "-qq", "-e", _SYSTEM_CALLS]
    return [*_UNSHARE, *strace, "-o", trace_path, *command]


def read_socket_calls(trace_path):
    """The calls of the traced command and of all its descendants."""
    return {
        SocketCall(line.split()[1].partition("(")[0], address, int(port))
        for line in trace_path.read_text(errors="replace").splitlines()
        for port, address in _ADDRESS.findall(line)
    }
