"""Structured logs on standard error."""

import logging
import sys
from typing import Literal

import structlog
from aiohttp.http_exceptions import HttpProcessingError
from structlog.typing import Processor


def configure_logs(level: str, style: Literal["auto", "json", "text"]) -> None:
    """Send our logs and those of libraries through one renderer: text on a terminal, else JSON."""
    terminal = sys.stderr.isatty()
    renderer: Processor = structlog.processors.JSONRenderer()
    if style == "text" or (style == "auto" and terminal):
        renderer = structlog.dev.ConsoleRenderer(
            colors=terminal, exception_formatter=structlog.dev.plain_traceback
        )
    # Tracebacks are plain on purpose: the rich kind shows local variables, and so credentials.
    shared: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*shared, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.addFilter(_is_worth_logging)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=shared)
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """False for a library's log of a failure that the client has already been told of."""
    error = record.exc_info[1] if record.exc_info else None
    if record.name == "aiohttp.server":
        # Malformed HTTP has had its 400, and the error quotes the header, which may be a token.
        return not isinstance(error, HttpProcessingError)
    # uvloop can finish reading TLS data after the socket has closed. The request fails by itself.
    was_closed = isinstance(error, RuntimeError) and "<TCPTransport closed=True" in str(error)
    is_a_lost_connection = was_closed or isinstance(error, ConnectionResetError)
    return not (record.name == "asyncio" and is_a_lost_connection)
