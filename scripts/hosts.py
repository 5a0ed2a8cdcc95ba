"""Run a flow on three hosts made of network namespaces, over TLS, with a link cut and restored. It needs root.

    python scripts/hosts.py [--cut SECONDS]

It needs Linux, iproute2 and openssl. The hosts can reach only each other, and are deleted afterwards.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import crashes

HOSTS = {"desk": "10.77.0.1", "east": "10.77.0.2", "west": "10.77.0.3"}
SCHEDULER = f"tls://{HOSTS['desk']}:8786"


def space(host):
    return f"workbench-{os.getpid()}-{host}"


def ip(host, *arguments):
    subprocess.run(["ip", "-n", space(host), *arguments], check=True)


def make_hosts(stack):
    """The desk has a bridge, with a cable to each of the others."""
    for host in HOSTS:
        subprocess.run(["ip", "netns", "add", space(host)], check=True)
        stack.callback(subprocess.run, ["ip", "netns", "delete", space(host)])
        ip(host, "link", "set", "lo", "up")
    ip("desk", "link", "add", "net", "type", "bridge")
    for host, address in HOSTS.items():
        if host != "desk":
            ip("desk", "link", "add", host, "type", "veth", "peer", "net", "netns", space(host))
            ip("desk", "link", "set", host, "master", "net", "up")
        ip(host, "address", "add", f"{address}/24", "dev", "net")
        ip(host, "link", "set", "net", "up")


def with_tls(folder):
    """An environment in which Dask has one certificate for every role, and refuses plain connections."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=dask"]
    subprocess.run(["openssl", *request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    settings = {"REQUIRE_ENCRYPTION": True, "TLS__CA_FILE": certificate}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        settings |= {f"TLS__{role}__KEY": key, f"TLS__{role}__CERT": certificate}
    quiet = {"DASK_LOGGING__DISTRIBUTED": "warning"}
    return os.environ | quiet | {f"DASK_DISTRIBUTED__COMM__{name}": str(value) for name, value in settings.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cut", type=float, default=8.0)
    cut = parser.parse_args().cut
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        make_hosts(stack)
        environment = with_tls(folder)

        def start(host, command, **options):
            process = subprocess.Popen(["ip", "netns", "exec", space(host), *command], env=environment, **options)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        for host, address in HOSTS.items():
            own = ["--host", address, "--protocol", "tls", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            role = ["scheduler"] if host == "desk" else ["worker", SCHEDULER, "--name", host, "--no-nanny"]
            start(host, [sys.executable, "-m", "dask", *role, *own])
        joined = f"import distributed; distributed.Client('{SCHEDULER}', timeout=60).wait_for_workers(2, timeout=60)"
        if start("desk", [sys.executable, "-c", joined]).wait():
            sys.exit("The workers did not join.")
        crashes.run(crashes.with_writers("drift", folder / "here", seconds=0.001))
        flow = crashes.with_writers("drift", folder / "there", seconds=15)
        command = crashes.command(flow, "--cluster", SCHEDULER, "--set", "stream.worker=east")
        run = start("desk", command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        is_cut = False
        for line in run.stderr:
            print(line, end="", flush=True)
            if " rows" in line and not is_cut:
                ip("desk", "link", "set", "west", "down")
                time.sleep(cut)
                ip("desk", "link", "set", "west", "up")
                print(f"The link to west was down for {cut:g} s.")
                is_cut = True
        print("Ran on:", *sorted({line.split()[-1][:-1] for line in run.stdout if "Ran on" in line}))
        is_same = run.wait() == 0 and crashes.outputs(folder / "here") == crashes.outputs(folder / "there")
        print("The outputs are the local run's." if is_same else "The run failed, or its outputs differ.")
        return 0 if is_same and is_cut else 1


if __name__ == "__main__":
    sys.exit(main())
