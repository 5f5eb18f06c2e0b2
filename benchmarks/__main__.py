"""Every benchmark in turn, each in a process of its own. It takes about an hour, and wants a quiet machine."""

import subprocess
import sys

failed = []
for name in (
    "pipeline",
    "features",
    "features --postgres options joins",
    "tasks",
    "push",
    "providers",
    "serve",
    "serve --pin",
    "messages",
    "postgres",
    "aws.sqs",
    "aws.bill",
    "aws.capacity",
    "items",
    "scaling",
    "dashboard",
):
    print(f"\n# {name}\n", flush=True)
    if subprocess.run([sys.executable, "-m", *f"benchmarks.{name}".split()]).returncode:
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
