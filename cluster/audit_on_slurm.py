"""An audit on several SLURM nodes. Run it where it may submit jobs, with `audit`'s arguments:

    python cluster/audit_on_slurm.py --jobs 4 --cores 16 /data/bids --workspace workspace

Name the partition and account in Dask's `jobqueue.yaml`, under `jobqueue.slurm`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from dask_jobqueue import SLURMCluster


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--jobs", type=int, default=4, help="SLURM jobs at a time")
    parser.add_argument("--cores", type=int, default=8, help="of each job")
    parser.add_argument("--minutes", type=int, default=240, help="of each job; it is then replaced")
    parser.add_argument("--host", help="this machine's address, as the nodes reach it")
    options, arguments = parser.parse_known_args()
    with (
        tempfile.TemporaryDirectory(prefix=".dask-keys-", dir=".") as keys,
        SLURMCluster(
            cores=options.cores,
            processes=options.cores,
            memory=f"{1.5 * options.cores}GiB",
            walltime=str(options.minutes),
            worker_extra_args=["--lifetime", f"{0.9 * options.minutes}m", "--no-dashboard"],
            security=True,  # without TLS, anyone on the network could run code as you
            shared_temp_directory=str(Path(keys).absolute()),
            scheduler_options={"host": options.host, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
    ):
        cluster.adapt(minimum_jobs=options.jobs, maximum_jobs=options.jobs)
        tls = {
            "CA_FILE": cluster.security.tls_ca_file,
            "CLIENT__CERT": cluster.security.tls_client_cert,
            "CLIENT__KEY": cluster.security.tls_client_key,
        }
        environment = {f"DASK_DISTRIBUTED__COMM__TLS__{name}": pem for name, pem in tls.items()}
        audit = [sys.executable, "-m", "dejascan.service", "audit", *arguments]
        scheduler = ["--scheduler", cluster.scheduler_address]
        return subprocess.run([*audit, *scheduler], env=os.environ | environment).returncode


if __name__ == "__main__":
    sys.exit(main())
