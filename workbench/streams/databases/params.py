"""The parameters that say which database is meant."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from workbench.core.base.addresses import file_in, with_variables
from workbench.core.base.errors import BoxError
from workbench.core.box.box import Site
from workbench.core.box.params import Role, param
from workbench.core.box.roles import NeedsExtra
from workbench.core.box.secrets import REFERENCE, Destination, LoginParams, address_in, check_encrypted, name_in
from workbench.streams.databases.postgres import EXTRA, PASSWORD, Postgres
from workbench.streams.databases.session import Database
from workbench.streams.databases.sqlite import Sqlite


def url_param(or_file: Role) -> Any:
    help = "As postgresql://user@host:5432/name, or sqlite:///file.db. With a password in it, it is a secret."
    return param(..., help, role="address", or_file=or_file)


class NeedsPostgres(NeedsExtra):
    extra = EXTRA

    @classmethod
    def needs_extra(cls, using: Mapping[str, Any]) -> bool:
        url = str(using.get("url", ""))
        with suppress(BoxError):  # the box will say which variable is not set
            url = with_variables(url, "url")
        return url.strip().startswith(("postgres:", "postgresql:", REFERENCE))


class DatabaseParams(LoginParams):
    """A subclass declares these two."""

    url: str
    password: str | None

    def destination(self) -> Destination:
        return Postgres(address_in(self.url, "url")).destination

    def database(self, site: Site) -> Database:
        url = address_in(self.url, "url").strip()
        if (file := file_in(url)) and not name_in(self.url):
            return Sqlite(site.path(file))
        server = Postgres(url)
        if server.password is not None and self.password is not None:
            raise BoxError("url has a password already", "password")
        if server.password is not None:
            check_encrypted(self.url, server.destination, "url")
        elif (login := self.login(self.password, PASSWORD, server.address)).password is not None:
            server.password, server.uses = login
            server.may_be_asked &= self.password is not None  # the variable's password is tied to no server
        return server
