"""spark-submit --properties-file conf/spark-defaults.conf jobs/ingest.py PIPELINE [--date D]"""

import sys

from shardmill.cli import main

if __name__ == "__main__":
    sys.exit(main(["ingest", *sys.argv[1:]]))
