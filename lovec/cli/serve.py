"""Serve an OpenAI-compatible API whose answers come with a confidence for each sentence."""

import ipaddress
import os
import socket
from collections.abc import Sequence
from contextlib import closing

from lovec.cli import options
from lovec.cli.terminal import tell
from lovec.errors import InputError, needs_extra

_SECONDS_TO_FINISH = 10


def main(arguments: Sequence[str] | None = None) -> None:
    parser = options.new_parser("serve", __doc__)
    options.add_writing(parser, tokens=1024)
    add, positive = parser.add_argument, options.positive
    add("--host", default="127.0.0.1", help="default: 127.0.0.1")
    add("--port", type=int, default=8000, help="default: 8000; 0 picks a free one")
    add("--api-key", default=os.getenv("LOVEC_API_KEY"), help="default: $LOVEC_API_KEY, or none")
    add("--max-body", type=positive, default=1_000_000, metavar="BYTES", help="default: 1000000")
    add("--max-active", type=positive, default=16, metavar="N", help="answers at once (16)")
    add("--max-queue", type=int, default=48, metavar="N", help="requests that may wait (48)")
    args = parser.parse_args(arguments)
    decoding = options.decoding(args)
    if args.max_queue < 0 or not 0 <= args.port < 2**16:
        parser.error("--max-queue must be 0 or more, and --port from 0 to 65535")
    if args.api_key is not None and not args.api_key.strip():
        raise InputError("The API key is empty. To serve without one, leave it unset.")
    with needs_extra("serve"):
        import uvicorn

        from lovec.cli.server.guard import Limits
        from lovec.cli.server.routes import create_app

    with closing(_bind(args.host, args.port)) as listener:
        host, port, *_ = listener.getsockname()
        is_local = ipaddress.ip_address(host).is_loopback
        if not is_local and not args.api_key:
            tell(f"warning: anyone who can reach {host} can use this server. Set LOVEC_API_KEY.")
        limits = Limits(args.api_key, args.max_body, args.max_active, args.max_queue, is_local)
        app = create_app(options.Setup.load(args), decoding, limits)
        config = uvicorn.Config(
            app, access_log=False, ws="none", timeout_graceful_shutdown=_SECONDS_TO_FINISH
        )
        listener.listen()
        tell(f"serving at http://{f'[{host}]' if ':' in host else host}:{port}/v1")
        uvicorn.Server(config).run([listener])


def _bind(host: str, port: int) -> socket.socket:
    """Take the port before the model loads, so that one in use is reported at once."""
    listener = None
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM
        )[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        listener.bind(address)
    except OSError as error:
        if listener:
            listener.close()
        raise InputError(f"Can't listen on {host}, port {port}: {error.strerror}.") from error
    return listener
