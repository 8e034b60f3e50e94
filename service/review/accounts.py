"""Users, their passwords and tokens, and what each may see."""

import hashlib
import hmac
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import ColumnElement, delete, select, true
from sqlalchemy.orm import InstrumentedAttribute, Session

from dejascan.adapters.db.schema import RecordRow, TokenRow, UserRow, now
from dejascan.adapters.errors import UserError
from dejascan.models.types import Role

ALL_DATASETS = "*"
MIN_PASSWORD_LENGTH = 10
_SCRYPT = {"n": 2**15, "r": 8, "p": 3, "maxmem": 2**26}  # one of OWASP's recommended settings


@dataclass(frozen=True)
class Access:
    user: str
    grants: Mapping[str, Role]

    def sees(self, dataset: str) -> bool:
        return dataset in self.grants or ALL_DATASETS in self.grants

    def limits(self, record_id: InstrumentedAttribute[int]) -> ColumnElement[bool]:
        """Which rows belong to records that the user sees."""
        if ALL_DATASETS in self.grants:
            return true()
        return record_id.in_(
            select(RecordRow.id).where(RecordRow.dataset.in_(self.grants)).correlate(None)
        )

    def as_reviewer(self) -> "Access":
        """The access without the datasets that the user may only view."""
        return Access(
            self.user, {d: role for d, role in self.grants.items() if role is Role.REVIEWER}
        )

    def decides(self, datasets: Iterable[str]) -> bool:
        return all(
            Role.REVIEWER in (self.grants.get(d), self.grants.get(ALL_DATASETS)) for d in datasets
        )


OWNER = Access("", {ALL_DATASETS: Role.REVIEWER})  # whoever can read the workspace itself


def save_user(db: Session, name: str, password: str | None, grants: Mapping[str, Role]) -> None:
    """Adds the user, or replaces their password and grants and ends their logins."""
    fits_an_sr = name.isprintable() and set(name).isdisjoint("\\^=")
    if not (fits_an_sr and 0 < len(name) <= 60 and name == name.strip()):
        raise UserError("A user name has 1 to 60 printable characters, and none of \\ ^ =.")
    if password is not None and len(password) < MIN_PASSWORD_LENGTH:
        raise UserError(f"A password needs at least {MIN_PASSWORD_LENGTH} characters.")
    db.execute(delete(TokenRow).filter_by(user=name))
    stored = password and _hash_password(password, secrets.token_hex(16))
    db.merge(UserRow(name=name, password=stored, grants=dict(grants)))
    db.commit()


def grants_of(viewer: Sequence[str], reviewer: Sequence[str]) -> dict[str, Role]:
    if not (viewer or reviewer):
        raise UserError(
            "Grant a role: --reviewer DATASET or --viewer DATASET, or '*' for all datasets."
        )
    return dict.fromkeys(viewer, Role.VIEWER) | dict.fromkeys(reviewer, Role.REVIEWER)


def all_users(db: Session) -> Sequence[UserRow]:
    return db.scalars(select(UserRow).order_by(UserRow.name)).all()


def remove_user(db: Session, name: str) -> None:
    db.delete(known_user(db, name))
    db.commit()


def known_user(db: Session, name: str) -> UserRow:
    if user := db.get(UserRow, name):
        return user
    raise UserError(f"There is no user {name}.")


def password_is_right(db: Session, name: str, password: str) -> bool:
    """Takes as long for an unknown name."""
    user = db.get(UserRow, name)
    stored = (user and user.password) or "0:"
    return hmac.compare_digest(stored, _hash_password(password, stored.partition(":")[0]))


def issue_token(db: Session, name: str, lasting: timedelta | None) -> str:
    token = secrets.token_urlsafe(32)
    db.execute(delete(TokenRow).where(TokenRow.expires < now()))
    db.add(
        TokenRow(
            digest=_digest(token),
            user=known_user(db, name).name,
            expires=lasting and now() + lasting,
        )
    )
    db.commit()
    return token


def revoke_token(db: Session, token: str) -> None:
    db.execute(delete(TokenRow).filter_by(digest=_digest(token)))
    db.commit()


def access_by_token(db: Session, token: str) -> Access | None:
    row = db.get(TokenRow, _digest(token))
    return (
        access_by_name(db, row.user) if row and not (row.expires and row.expires < now()) else None
    )


def access_by_name(db: Session, name: str) -> Access | None:
    user = db.get(UserRow, name)
    return Access(user.name, user.grants) if user else None


def _hash_password(password: str, salt: str) -> str:
    return f"{salt}:{hashlib.scrypt(password.encode(), salt=salt.encode(), **_SCRYPT).hex()}"


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
