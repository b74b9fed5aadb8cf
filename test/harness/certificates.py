"""Certificates and revocation lists, made with the openssl command as an administrator would."""

import shutil
from pathlib import Path

from harness.servers import Home, program

AUTHORITY = "basicConstraints=critical,CA:TRUE"
EC_KEY = "ec -pkeyopt ec_paramgen_curve:P-256"


class Certificates:
    """Each has a name, and the files NAME.crt and NAME.key in the server's home."""

    def __init__(self, home: Home) -> None:
        self.home = home

    def _openssl(self, arguments: str) -> None:
        self.home.run(program("openssl"), *arguments.split())

    def file(self, name: str) -> Path:
        return self.home.path / name

    def make(
        self, name: str, common_name: str, issuer: str | None, *extensions: str, key: str = EC_KEY, days: int = 9
    ) -> None:
        """Without an issuer it signs itself. Without extensions, OpenSSL 3.0 makes version 1."""
        self._openssl(f"req -new -nodes -newkey {key} -keyout {name}.key -out {name}.csr -subj /CN={common_name}")
        signer = f"-CA {issuer}.crt -CAkey {issuer}.key -CAcreateserial" if issuer else f"-signkey {name}.key"
        self.file("extensions").write_text("\n".join(extensions))
        listed = "-extfile extensions" if extensions else ""
        self._openssl(f"x509 -req -in {name}.csr -out {name}.crt -days {days} {signer} {listed}")

    def append(self, name: str, other: str) -> None:
        with self.file(name).open("a") as target:
            target.write(self.file(other).read_text())

    def revocation_list(self, file: str, issuer: str, *revoked: str, times: str = "-crldays 9") -> None:
        self.file("ca.cnf").write_text(f"[ca]\ndefault_ca=own\n[own]\ndatabase={file}.index\ndefault_md=sha256\n")
        self.home.run("touch", f"{file}.index")
        ca = f"ca -config ca.cnf -cert {issuer}.crt -keyfile {issuer}.key"
        for name in revoked:
            self._openssl(f"{ca} -revoke {name}.crt")
        self._openssl(f"{ca} -gencrl -out {file} {times}")

    def hashed_folder(self, folder: str, *files: str) -> None:
        self.home.run("mkdir", folder)
        self.home.run("cp", *files, folder)
        self._openssl(f"rehash {folder}")

    def copy_key(self, name: str, target: Path, mode: int = 0o600) -> None:
        """A client's key must belong to whoever runs the client."""
        shutil.copyfile(self.file(f"{name}.key"), target)
        target.chmod(mode)
