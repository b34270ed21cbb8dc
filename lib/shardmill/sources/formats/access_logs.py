"""The patterns of well-known access logs, and the types of their columns."""

from typing import Any

_QUOTED = r'(?:[^"\\]|\\.)*'
_WORD = r'(?:"[^"]*"|[^\s"])+'
"""A field whose quotes pair up. Later fields can then not begin inside an earlier one."""
_REST = "(?: +(?P<rest>.+))?"
"""What a server's own settings, or a later version, have added."""
_WEB_TIME = {"type": "timestamp", "format": "%d/%b/%Y:%H:%M:%S %z"}
_TYPES = {
    "timestamp": "time request_creation_time tls_connection_creation_time",
    "float32": "request_processing_time target_processing_time response_processing_time",
    "int64": "status target_status bytes received_bytes sent_bytes client_port target_port "
    "matched_rule_priority connection_time tls_handshake_time object_size total_time "
    "turn_around_time",
}


def _request(target: str) -> str:
    """What a client sends may be anything, and then all three groups are missing."""
    parts = rf'(?P<method>[A-Z]+|-) (?P<{target}>\S+|{_QUOTED}?)(?: (?P<protocol>[^\s"]+))? ?'
    return f'"(?:{parts}|{_QUOTED})"'


def _address(name: str) -> str:
    return rf"(?:(?P<{name}_ip>\S+):(?P<{name}_port>\d+)|\S+)"


def _field(name: str) -> str:
    """A name in quotes is that of a quoted field. AWS does not escape every quote of a client."""
    if name.startswith('"'):
        text = ".*?" if name in ('"agent"', '"referer"') else _QUOTED
        return f'(?:"(?P<{name[1:-1]}>{text})"|-)'
    return f"(?P<{name}>{_WORD})"


def _fields(names: str) -> str:
    return " ".join(map(_field, names.split()))


def _added(names: str) -> str:
    """The fields that a log has gained over the years. A line may end before any of them."""
    fields = names.split()
    optional = "".join(f"(?: {_field(name)}" for name in fields) + ")?" * len(fields)
    return f"{optional}(?: +(?P<rest>{_WORD}(?: +{_WORD})*))? *$"


_COMMON = (
    r"(?P<ip>\S+(?:, \S+)*) (?P<identity>\S+) (?P<user>\S+) \[(?P<time>[^\]]+)\] "
    rf"{_request('path')} (?P<status>\d{{3}}) (?P<bytes>\d+|-)"
)
_COMBINED = rf'{_COMMON} "(?P<referer>{_QUOTED})" "(?P<agent>{_QUOTED})"'
_WEB = {
    "main": rf'{_COMBINED} "(?P<forwarded_for>{_QUOTED})"',
    "combined": _COMBINED,
    "common": _COMMON,
}
_ISO_TIME = r"(?P<time>\d{4}-\d\d-\d\dT\S+)"
_BALANCED = (
    rf"{_ISO_TIME} (?P<elb>\S+) {_address('client')} {_address('target')} "
    + _fields("request_processing_time target_processing_time response_processing_time")
    + rf" (?P<status>\d+|-) (?P<target_status>\d+|-) {_fields('received_bytes sent_bytes')} "
    + _request("url")
)
PRESETS = {
    **{name: pattern + _REST for name, pattern in _WEB.items()},
    **{f"vhost_{name}": rf"(?P<vhost>[^\s,]+) {pattern}{_REST}" for name, pattern in _WEB.items()},
    "elb": _BALANCED + _added('"agent" ssl_cipher ssl_protocol'),
    "alb": rf"(?P<type>\w+) {_BALANCED}"
    + _added(
        '"agent" ssl_cipher ssl_protocol target_group_arn "trace_id" "domain_name" '
        '"chosen_cert_arn" matched_rule_priority request_creation_time "actions_executed" '
        '"redirect_url" "error_reason" "target_port_list" "target_status_list" "classification" '
        '"classification_reason" conn_trace_id "transformed_host" "transformed_uri" '
        '"request_transform_status"'
    ),
    "nlb": rf"(?P<type>tls) (?P<version>\S+) {_ISO_TIME} {_fields('elb listener')} "
    + f"{_address('client')} {_address('target')} "
    + _fields("connection_time tls_handshake_time received_bytes sent_bytes")
    + _added(
        "incoming_tls_alert chosen_cert_arn chosen_cert_serial tls_cipher tls_protocol_version "
        "tls_named_group domain_name alpn_fe_protocol alpn_be_protocol "
        "alpn_client_preference_list tls_connection_creation_time"
    ),
    "s3": rf"{_fields('bucket_owner bucket')} \[(?P<time>[^\]]+)\] "
    + rf"{_fields('ip requester request_id operation key')} (?:{_request('path')}|-) "
    + r"(?P<status>\d+|-) "
    + _fields('error_code bytes object_size total_time turn_around_time "referer" "agent"')
    + _added(
        "version_id host_id signature_version cipher_suite authentication_type host_header "
        "tls_version access_point_arn acl_required source_region"
    ),
}
"""Of two that match the same lines, the one with more columns comes first."""


def feature_keys(preset: str, column: str) -> dict[str, Any]:
    """What suits every line of such a log, whatever a sample of it holds."""
    kind = next((kind for kind, names in _TYPES.items() if column in names.split()), "string")
    if column == "time":
        return {"type": kind} if _ISO_TIME in PRESETS[preset] else dict(_WEB_TIME)
    if column in ("ip", "vhost", "elb", "type") or (
        column == "status" and _COMMON in PRESETS[preset]
    ):
        return {"type": kind}
    return {"type": kind} | ({} if kind == "string" else {"missing": "-"}) | {"nullable": True}
