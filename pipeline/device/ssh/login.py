"""Logs in by each method that both sides allow, and says what was tried when none works."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import paramiko

from pipeline.device.ssh import prompts
from pipeline.device.ssh.identities import offers
from pipeline.device.ssh.settings import Settings
from pipeline.errors import LinkError

_ANSWER_SECONDS = 120  # OpenSSH's own LoginGraceTime. It covers a person typing or touching a key.
_SWITCHES = {
    "publickey": "pubkeyauthentication",
    "keyboard-interactive": "kbdinteractiveauthentication",
    "password": "passwordauthentication",
}

# Typed passwords that worked, by account, so that reconnecting does not ask again.
_accepted: dict[tuple[str, str, int], str] = {}

Attempt = tuple[str, Callable[[], list[str]]]


class LoginRefusedError(LinkError):
    """`methods` are those that the server would still have taken."""

    methods: tuple[str, ...] = ()


@dataclass
class Login:
    transport: paramiko.Transport
    settings: Settings
    prompter: prompts.Prompter
    trusted: bool  # False after a changed host key, when ssh too keeps passwords to itself.
    methods: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _password: str | None = field(default=None, repr=False)
    _answered: bool = False

    def run(self) -> None:
        self.transport.auth_timeout = self.settings.connect_seconds
        try:
            self.methods = self.transport.auth_none(self.settings.user)
        except paramiko.BadAuthenticationType as error:
            self.methods = list(error.allowed_types)
        self.transport.auth_timeout = _ANSWER_SECONDS
        attempts = {
            "publickey": self._key_attempts(),
            "keyboard-interactive": self._interactive_attempts(),
            "password": self._password_attempts(),
        }
        try:
            while not self.transport.is_authenticated():
                # The server's list changes as it goes, when it wants several methods in a row.
                attempt = next((found for method in self._usable() for found in attempts[method]), None)
                if attempt is None or not self._try(*attempt):
                    raise self._failure()
        finally:
            attempts.clear()  # Lets go of the agent.
        if self._password is not None:
            _accepted[self._account] = self._password

    @property
    def _account(self) -> tuple[str, str, int]:
        return self.settings.user, self.settings.hostname, self.settings.port

    def _usable(self) -> list[str]:
        order = (self.settings.text("preferredauthentications") or ",".join(_SWITCHES)).split(",")
        return [
            method
            for method in order
            if method in self.methods
            and method in _SWITCHES
            and self.settings.flag(_SWITCHES[method], default=True)
            and (self.trusted or method == "publickey")
        ]

    def _try(self, label: str, attempt: Callable[[], list[str]]) -> bool:
        """False once the server has hung up."""
        try:
            self.methods = attempt()
            return True
        except paramiko.BadAuthenticationType as error:
            self.methods = list(error.allowed_types)
        except (paramiko.SSHException, EOFError, OSError):
            pass
        self.refused.append(label)
        self._password = None
        if not self.transport.is_active():
            self.notes.append("the server then hung up, as it does after too many attempts")
        return self.transport.is_active()

    def _key_attempts(self) -> Iterator[Attempt]:
        for label, key in offers(self.settings, self.prompter, self.notes):
            yield label, partial(self.transport.auth_publickey, self.settings.user, key)

    def _passwords(self) -> Iterator[str | None]:
        """The password already at hand, then None for each time that the user may be asked."""
        if known := _accepted.get(self._account) or os.environ.get(prompts.PASSWORD_VARIABLE):
            yield known
        if self.prompter.available:
            yield from [None] * self.settings.number("numberofpasswordprompts", 3)

    def _password_attempts(self) -> Iterator[Attempt]:
        for known in self._passwords():
            typed = known or self.prompter.ask(
                f"Password for {self.settings.user}@{self.settings.hostname}: "
            )
            if not typed:
                return
            self._password = typed
            yield (
                "a password",
                partial(self.transport.auth_password, self.settings.user, typed, fallback=False),
            )

    def _interactive_attempts(self) -> Iterator[Attempt]:
        for known in self._passwords():
            self._answered = False
            answer = partial(self._answer, known)
            yield "a password", partial(self.transport.auth_interactive, self.settings.user, answer)
            if not self._answered:  # The server offers the method, but has nothing to ask.
                return

    def _answer(self, known: str | None, title: str, text: str, fields: list[tuple[str, bool]]) -> list[str]:
        answers = []
        for question, echoed in fields:
            # Only the first hidden question can be the password; a later one wants a code, or a new one.
            is_password = not echoed and not self._answered
            if is_password and known:
                answer = known
            elif self.prompter.available:
                heading = "".join(f"{line}\n" for line in (title, text) if line)
                answer = self.prompter.ask(
                    f"{heading}({self.settings.user}@{self.settings.hostname}) {question}"
                )
            else:
                answer = ""
                self.notes.append(f"nobody was there to answer {question.strip()!r}")
            if is_password and "password" in question.lower():
                self._password = answer
            self._answered = self._answered or not echoed
            answers.append(answer)
        return answers

    def _failure(self) -> LoginRefusedError:
        settings = self.settings
        facts = [f"it refused {', '.join(dict.fromkeys(self.refused))}"] if self.refused else []
        if "publickey" in self.methods and not self.refused and not self.notes:
            facts.append("no key was found in an agent or an IdentityFile")
        facts += self.notes
        if not self.trusted:
            facts.append("its host key has changed, so no password was sent")
        cures = []
        if any("encrypted" in note for note in self.notes):
            cures.append(f"Load the key with ssh-add, or set {prompts.PASSPHRASE_VARIABLE}.")
        if not self.transport.is_active():
            cures.append("Name the right key with IdentityFile and `IdentitiesOnly yes` in ssh_config.")
        if "publickey" in self.methods:
            cures.append("Check the user name, and authorise your key with ssh-copy-id.")
        if {"password", "keyboard-interactive"} & set(self.methods):
            cures.append(f"A password is taken from the terminal or {prompts.PASSWORD_VARIABLE}.")
        error = LoginRefusedError(
            "auth-failed",
            f"Cannot log in to {settings.host.spec} as {settings.user}. "
            f"The server takes {'; '.join([', '.join(self.methods), *facts])}.",
            " ".join(cures) or f"Check that `ssh {settings.host.name}` works.",
        )
        error.methods = tuple(self.methods)
        return error
