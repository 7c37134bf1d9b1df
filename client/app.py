"""The Flower ClientApp."""

from collections.abc import Callable, Mapping
from typing import Any

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from ..common.errors import FedlungError
from ..common.packing import pack
from ..common.protocol import addressee_of, body_of, content_of
from .site import Site

REFUSED = 0  # Flower's code for an error that is the app's own


def client_app(sites_of: Callable[[Context], Mapping[str, Site]]) -> ClientApp:
    """`sites_of` gives the sites that a node hosts: one at a hospital, any number in simulation."""
    app = ClientApp()

    @app.query("describe")
    def describe(message: Message, context: Context) -> Message:
        return _reply(
            message, lambda: [site.description.model_dump() for site in sites_of(context).values()]
        )

    @app.train("sum")
    def share(message: Message, context: Context) -> Message:
        content = message.content
        return _reply(
            message, lambda: sites_of(context)[addressee_of(content)].answer(body_of(content))
        )

    return app


def _reply(message: Message, work: Callable[[], Any]) -> Message:
    try:
        return Message(content_of(pack(work())), reply_to=message)
    except FedlungError as error:
        return Message(Error(REFUSED, str(error)), reply_to=message)
