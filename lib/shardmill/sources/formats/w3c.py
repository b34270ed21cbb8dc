"""W3C extended logs, as CloudFront and IIS write them."""

from shardmill.sources.formats.delimited import Tsv


class W3c(Tsv):
    def recognise(self, start: bytes) -> None:
        return None
