"""`shardmill ingest` for spark-submit: jobs/ingest.py PIPELINE [--date D]"""

import sys

from shardmill.cli import main

# Some platforms count any SystemExit as a failure, even one with status 0.
if __name__ == "__main__" and (status := main(["ingest", *sys.argv[1:]])):
    sys.exit(status)
