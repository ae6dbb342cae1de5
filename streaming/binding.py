"""Where the gateway may listen. The launcher asks too, before it starts anything."""

from ipaddress import ip_address

from streaming.config import GatewayConfig
from streaming.errors import BadInputError


def require_safe_binding(config: GatewayConfig) -> None:
    if not config.api_key and not is_loopback(config.host):
        raise BadInputError(
            f'gateway.host "{config.host}" can be reached from other machines; set gateway.api_key, or use 127.0.0.1'
        )


def is_loopback(name: str) -> bool:
    try:
        return ip_address(name).is_loopback
    except ValueError:
        return name.lower() == "localhost"
