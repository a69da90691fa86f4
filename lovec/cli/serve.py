"""Serve an OpenAI-compatible API and a web page, with a confidence for each sentence."""

import ipaddress
import os
import socket
from collections.abc import Sequence

from lovec.cli import options
from lovec.cli.terminal import tell
from lovec.errors import InputError, needs_extra
from lovec.types.statement import check_threshold


def main(arguments: Sequence[str] | None = None) -> None:
    parser = options.new_parser("serve", __doc__)
    options.add_writing(parser, tokens=1024)
    add, positive = parser.add_argument, options.positive
    add("--mark-below", type=float, default=0, metavar="0..1", help="mark less sure sentences")
    add("--host", default="127.0.0.1", help="default: 127.0.0.1")
    add("--port", type=int, default=8000, help="default: 8000; 0 picks a free one")
    add("--api-key", default=os.getenv("LOVEC_API_KEY"), help="default: $LOVEC_API_KEY, or none")
    add("--max-body", type=positive, default=1_000_000, metavar="BYTES", help="default: 1000000")
    add("--max-active", type=positive, default=16, metavar="N", help="answers at once (16)")
    add("--max-queue", type=int, default=48, metavar="N", help="requests that may wait (48)")
    args = parser.parse_args(arguments)
    decoding = options.decoding(args)
    check_threshold(args.mark_below, "--mark-below")
    if args.max_queue < 0 or not 0 <= args.port < 2**16:
        parser.error("--max-queue must be 0 or more, and --port from 0 to 65535")
    if args.api_key is not None and not args.api_key.strip():
        raise InputError("The API key is empty. To serve without one, leave it unset.")
    with needs_extra("serve"):
        import uvicorn

        from lovec.cli.server.guard import Guard
        from lovec.cli.server.routes import create_app

    try:  # Before the model loads, so that a port in use is reported at once.
        family = socket.AF_INET6 if ":" in args.host else socket.AF_INET
        listener = socket.create_server((args.host, args.port), family=family)
    except OSError as error:
        raise InputError(f"Can't listen on {args.host}, port {args.port}: {error}.") from error
    with listener:
        host, port, *_ = listener.getsockname()
        is_local = ipaddress.ip_address(host).is_loopback
        if not is_local and not args.api_key:
            tell(f"warning: anyone who can reach {host} can use this server. Set LOVEC_API_KEY.")
        app = Guard(
            create_app(options.Setup.load(args), decoding, args.mark_below),
            api_key=args.api_key,
            max_body=args.max_body,
            max_active=args.max_active,
            max_queue=args.max_queue,
            is_local=is_local,
        )
        config = uvicorn.Config(
            app, access_log=False, ws="none", lifespan="off", timeout_graceful_shutdown=10
        )
        address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        tell(f"serving at {address}/v1 and a page at {address}/")
        uvicorn.Server(config).run([listener])
