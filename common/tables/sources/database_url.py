"""The address of a PostgreSQL database. It never holds a password, so it is safe to show."""

import re

from dkde.common.errors import OptionError

# What follows the first colon is a password unless it is a port.
_USER_AND_PASSWORD = re.compile(r"://[^/:@\[]*:(?!\d+[/?,])[^@]*@")
_PASSWORD_SETTING = re.compile(r"^[^#]*[?& ](?:ssl)?password\s*=")


def is_database_url(place: str) -> bool:
    """Whether the place is in a PostgreSQL database."""
    return place.startswith(("postgresql://", "postgres://"))


def refuse_password(place: str) -> None:
    """Raise if the place holds a password, before any message or name can repeat it."""
    if _USER_AND_PASSWORD.search(place) or _PASSWORD_SETTING.search(place):
        raise OptionError(
            "a password in a URL would show in process lists and logs; "
            "put it in ~/.pgpass, in the file that PGPASSFILE names, or in PGPASSWORD"
        )
