"""Connection settings, beside psql and beside the newer libpq that psycopg brings.

Every case names the test's own server, so no default host is ever tried.
"""

import contextlib
import os
import pwd
import re
import resource
import shutil
import subprocess
import uuid

import duckdb
import psycopg
import pytest

from harness import Session, literal, servers
from harness.certificates import AUTHORITY, Certificates
from harness.metadata import PostgresMetadata
from harness.servers import LOOPBACK, free_port, program, wait_until
from harness.session import CRASH
from harness.standby import ask, standby_of

PASSWORD = "sesame-1234"
OWN_NAME = pwd.getpwuid(os.geteuid()).pw_name
RULES = f"""
    local all all scram-sha-256
    host replication all {LOOPBACK}/32 scram-sha-256
    host all open {LOOPBACK}/32 trust
    host all clear {LOOPBACK}/32 password
    host all old {LOOPBACK}/32 md5
    hostssl all holder {LOOPBACK}/32 cert
    hostssl all secure {LOOPBACK}/32 scram-sha-256
    hostnossl all plain {LOOPBACK}/32 scram-sha-256
    host all holder,secure,plain {LOOPBACK}/32 reject
    host all all {LOOPBACK}/32 scram-sha-256
"""
SEEN = """
    SELECT concat_ws(' ', usename, datname, coalesce(version, 'unencrypted'), client_dn,
                     CASE WHEN pg_is_in_recovery() THEN 'standby' END)
    FROM pg_stat_activity JOIN pg_stat_ssl USING (pid) WHERE """
TLS, PLAIN = "app postgres TLSv1.3", "app postgres unencrypted"


class Site:
    """A primary and its standby, with lakes in two databases and a role for each way of logging in."""

    def __init__(self, server, data):
        self.server, self.certificates, self.serving = server, Certificates(server.home), None
        self.make_certificates()
        (server.home.path / "data/pg_hba.conf").write_text(RULES)
        server.stop()
        server.start(f"unix_socket_directories={server.home.path}")
        ask(server, "CREATE DATABASE other")
        for role in {"app", "open", "clear", "old", "holder", "secure", "plain", OWN_NAME} - {"postgres"}:
            encryption = "md5" if role == "old" else "scram-sha-256"
            ask(
                server,
                f"SET password_encryption = '{encryption}';"
                f"""CREATE ROLE "{role}" LOGIN SUPERUSER PASSWORD '{PASSWORD}'""",
            )
        with contextlib.closing(Session.with_hoglake()) as db:
            for name in ("postgres", "other"):
                db.run(
                    f"ATTACH 'hoglake:postgres:{server.conninfo} dbname={name}' AS {name} (DATA_PATH '{data / name}')"
                )

    def make_certificates(self):
        made, server_name = self.certificates, "subjectAltName=DNS:localhost"
        made.make("root", "root", None, AUTHORITY, key="rsa:2048")
        made.make("stranger", "root", None, AUTHORITY, key="rsa:2048")
        # The three recipes of the Postgres manual: signed by a root, by an intermediate, and by itself.
        made.make("manual", "localhost", "root", key="rsa:2048")
        made.make("middle", "middle", "root", AUTHORITY)
        made.make("chained", "localhost", "middle")
        made.append("chained.crt", "middle.crt")
        made.make("self", "localhost", None, AUTHORITY)
        made.make("modern", "db", "root", server_name)
        made.make("misnamed", "localhost", "root", "subjectAltName=DNS:*.db.test,IP:127.0.0.1")
        made.make("expired", "localhost", "root", days=-1)
        made.make("for_client", "localhost", "root", "extendedKeyUsage=clientAuth")
        made.make("forged", "localhost", "manual")
        made.append("forged.crt", "manual.crt")
        made.make("short", "short", None, f"{AUTHORITY},pathlen:0")
        made.make("too_deep", "too_deep", "short", AUTHORITY)
        made.make("deep", "localhost", "too_deep")
        made.append("deep.crt", "too_deep.crt")
        made.make("narrow", "narrow", None, AUTHORITY, "nameConstraints=critical,permitted;DNS:db.test")
        made.make("outside", "localhost", "narrow", server_name)
        made.make("p521", "localhost", "root", key="ec -pkeyopt ec_paramgen_curve:P-521")
        made.make("holder", "holder", "root")
        made.revocation_list("none.crl", "root")
        made.revocation_list("revoked.crl", "root", "manual", "modern")
        made.revocation_list("stranger.crl", "stranger")
        made.revocation_list(
            "stale.crl", "root", times="-crl_lastupdate 20010101000000Z -crl_nextupdate 20020101000000Z"
        )
        for file, revoked in (("both.crl", []), ("middle_revoked.crl", ["middle"])):
            made.revocation_list(file, "root", *revoked)
            made.revocation_list(f"{file}.middle", "middle")
            made.append(file, f"{file}.middle")
        made.hashed_folder("none", "none.crl")
        made.hashed_folder("revoked", "revoked.crl")

    def serve(self, name):
        """Has the primary show that certificate."""
        if name == self.serving:
            return
        self.serving, loaded = name, "SELECT pg_conf_load_time()"
        before = ask(self.server, loaded)
        for setting, file in (("cert", f"{name}.crt"), ("key", f"{name}.key"), ("ca", "root.crt")):
            ask(self.server, f"ALTER SYSTEM SET ssl_{setting}_file = '{self.certificates.file(file)}'")
        ask(self.server, "SELECT pg_reload_conf()")
        wait_until(lambda: ask(self.server, loaded) != before)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with servers.postgres() as server:
        site = Site(server, tmp_path_factory.mktemp("data"))
        with standby_of(server) as site.standby:
            site.standby.catch_up()
            # These log in before a test changes the environment.
            site.monitors = [PostgresMetadata(it.conninfo) for it in (server, site.standby)]
            yield site
            for monitor in site.monitors:
                monitor.close()


@pytest.fixture(scope="module")
def psql_version():
    banner = subprocess.run([program("psql"), "--version"], capture_output=True, text=True, check=True).stdout
    return int(re.search(r"\d+", banner)[0])


class Clients:
    def __init__(self, site, db, psql_version, home, monkeypatch):
        self.site, self.db, self.psql_version, self.home, self.monkeypatch = site, db, psql_version, home, monkeypatch
        self.base = (
            f"host=localhost hostaddr={LOOPBACK} port={site.server.port} dbname=postgres user=app password={PASSWORD}"
        )

    def fill(self, text):
        server = self.site.server
        return text.format(
            files=server.home.path,
            home=self.home,
            primary=server.port,
            standby=self.site.standby.port,
            nobody=free_port(),
        )

    def hoglake(self, conninfo):
        name = uuid.uuid4().hex
        try:
            self.db.run(f"ATTACH {literal(f'hoglake:postgres:{conninfo} application_name={name}')} AS lake (READ_ONLY)")
        except duckdb.Error as error:
            message = str(error)
        else:
            # A connection that was passed over may linger for a moment, but it ran only one query.
            ours = f"{SEEN} application_name = '{name}' AND query NOT LIKE '%pg_is_in_recovery%'"
            ((seen,),) = [row for monitor in self.site.monitors for row in monitor(ours)]
            self.db.run("DETACH lake")
            return seen, ""
        assert PASSWORD not in message
        assert not CRASH.search(message)
        return None, message

    def psql(self, conninfo):
        command = [program("psql"), "-XAtw", "-c", f"{SEEN} pid = pg_backend_pid()", conninfo]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or None

    def libpq(self, conninfo):
        # psycopg's own connect would split the list of hosts, and read some variables itself.
        connection = psycopg.pq.PGconn.connect(conninfo.encode())
        with contextlib.ExitStack() as stack:
            stack.callback(connection.finish)
            if connection.status != psycopg.pq.ConnStatus.OK:
                return None
            return connection.exec_(f"{SEEN} pid = pg_backend_pid()".encode()).get_value(0, 0).decode()

    def prepare(self, settings, base):
        """Words in capitals are environment variables."""
        words = self.fill(settings).split()
        for word in filter(lambda word: word[0].isupper(), words):
            self.monkeypatch.setenv(*word.split("=", 1))
        return " ".join(
            [self.base if base is None else self.fill(base), *(word for word in words if word[0].islower())]
        )

    def check(self, settings, expected, since=15, base=None):
        """`expected` is the connection that the server sees, or after a `!` some words of hoglake's refusal."""
        conninfo = self.prepare(settings, base)
        connection = None if expected.startswith("!") else expected
        seen, message = self.hoglake(conninfo)
        assert seen == connection, message
        assert connection or expected[1:] in message
        if self.psql_version >= since:
            assert self.psql(conninfo) == connection
        if psycopg.pq.version() >= since * 10000:
            assert self.libpq(conninfo) == connection


@pytest.fixture(scope="module")
def duck():
    with contextlib.closing(Session.with_hoglake()) as db:
        yield db


@pytest.fixture
def clients(site, duck, psql_version, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PG") or name in ("USER", "LOGNAME")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PGSYSCONFDIR", str(tmp_path))
    (tmp_path / ".postgresql").mkdir()
    return Clients(site, duck, psql_version, tmp_path, monkeypatch)


ROOT = "sslrootcert={files}/root.crt"
FULL = f"sslmode=verify-full {ROOT}"


@pytest.mark.parametrize(
    ("certificate", "settings", "expected"),
    [
        ("manual", "", TLS),
        ("manual", "sslmode=require channel_binding=require", TLS),
        ("manual", "sslmode=require ssl_max_protocol_version=TLSv1.2", "app postgres TLSv1.2"),
        ("manual", FULL, TLS),
        ("manual", f"{FULL} host=LocalHost sslsni=0", TLS),
        ("manual", f"{FULL} host=elsewhere.test", "!does not match host name"),
        ("manual", f"sslmode=verify-ca {ROOT} host=elsewhere.test", TLS),
        ("manual", "sslmode=require sslrootcert={files}/stranger.crt", "!sslrootcert"),
        ("manual", "sslmode=prefer sslrootcert={files}/stranger.crt", PLAIN),
        ("manual", "sslmode=verify-ca", "!sslrootcert"),
        ("manual", FULL + " PGSSLCRL={files}/none.crl", TLS),
        ("manual", FULL + " PGSSLCRL={files}/revoked.crl", "!revoked"),
        ("manual", FULL + " sslcrl={files}/stranger.crl", "!sslcrl"),
        ("manual", FULL + " sslcrl={files}/stale.crl", "!sslcrl"),
        ("manual", FULL + " sslcrldir={files}/none", TLS),
        ("manual", FULL + " PGSSLCRLDIR={files}/revoked", "!revoked"),
        ("modern", FULL, TLS),
        ("modern", f"{FULL} host=db", "!does not match host name"),
        ("modern", FULL + " PGSSLCRL={files}/revoked.crl", "!revoked"),
        ("chained", FULL, TLS),
        ("chained", "sslmode=verify-ca sslrootcert={files}/middle.crt", "!sslrootcert"),
        ("chained", FULL + " sslcrl={files}/both.crl", TLS),
        ("chained", FULL + " sslcrl={files}/none.crl", "!sslcrl"),
        ("chained", FULL + " sslcrl={files}/middle_revoked.crl", "!revoked"),
        ("self", "sslmode=verify-full sslrootcert={files}/self.crt", TLS),
        ("self", FULL, "!sslrootcert"),
        ("misnamed", FULL, "!does not match host name"),
        ("misnamed", f"{FULL} host=a.db.test", TLS),
        ("misnamed", f"{FULL} host=a.b.db.test", "!does not match host name"),
        ("misnamed", f"{FULL} host={LOOPBACK}", TLS),
        ("expired", "sslmode=require", TLS),
        ("expired", FULL, "!expired"),
        ("for_client", FULL, "!sslrootcert"),
        ("forged", FULL, "!sslrootcert"),
        ("deep", "sslmode=verify-full sslrootcert={files}/short.crt", "!sslrootcert"),
        ("outside", "sslmode=verify-full sslrootcert={files}/narrow.crt", "!certificate"),
        ("p521", "", TLS),
    ],
)
def test_the_servers_certificate(site, clients, certificate, settings, expected):
    site.serve(certificate)
    clients.check(settings, expected)


def test_verify_full_trusts_the_machines_authorities_where_there_is_no_file(site, clients):
    site.serve("manual")
    for settings in ("sslmode=verify-full", "sslrootcert=system"):
        for authority, expected in [("root", TLS), ("stranger", None)]:
            assert (
                clients.hoglake(clients.prepare(f"{settings} SSL_CERT_FILE={{files}}/{authority}.crt", None))[0]
                == expected
            )
    clients.check("sslrootcert=system sslmode=require", "!verify-full", since=16)


HOSTS = f"host={LOOPBACK},{LOOPBACK} hostaddr={LOOPBACK},{LOOPBACK}"
STANDBY = f"{TLS} standby"


@pytest.mark.parametrize(
    ("settings", "expected", "since"),
    [
        ("sslmode=disable", PLAIN, 15),
        ("sslmode=allow", PLAIN, 15),
        ("sslmode=allow user=secure", "secure postgres TLSv1.3", 15),
        ("user=plain", "plain postgres unencrypted", 15),
        ("user=plain PGREQUIRESSL=1", "!pg_hba.conf", 15),
        ("user=plain requiressl=1", "!pg_hba.conf", 15),
        ("user=clear", "clear postgres TLSv1.3", 15),
        ("user=old", "old postgres TLSv1.3", 15),
        ("user=old channel_binding=require", "!channel binding", 15),
        ("user=open PGCHANNELBINDING=require", "!channel binding", 15),
        ("sslmode=disable channel_binding=require", "!channel binding", 15),
        ("PGREQUIREAUTH=scram-sha-256", TLS, 16),
        ("PGREQUIREAUTH=scram-sha-256 user=open", "!require_auth", 16),
        ("PGREQUIREAUTH=scram-sha-256,md5 user=clear", "!require_auth", 16),
        ("require_auth=!password,!md5 user=old", "!require_auth", 16),
        ("require_auth=!password user=open", "open postgres TLSv1.3", 16),
        ("require_auth=!none user=open", "!require_auth", 16),
        ("require_auth=none", "!require_auth", 16),
        ("require_auth=scram-sha-256,!md5", "!require_auth", 16),
        ("PGSSLCERTMODE=require", "!without a valid SSL certificate", 16),
        ("PGSSLMINPROTOCOLVERSION=TLSv1.3 PGSSLMAXPROTOCOLVERSION=TLSv1.2", "!SSL protocol version range", 15),
        ("PGSSLMAXPROTOCOLVERSION=tlsv1.2", "app postgres TLSv1.2", 15),
        ("PGSSLNEGOTIATION=direct", "!sslnegotiation", 17),
        ("PGGSSENCMODE=require", "!gssencmode", 15),
        ("PGTZ=Nowhere", "!Nowhere", 15),
        ("connect_timeout=-1 fallback_application_name=x sslcompression=0 krbsrvname=x replication=off", TLS, 15),
        ("host={files} hostaddr='' sslmode=require", PLAIN, 15),
        ("host={files} hostaddr='' PGREQUIREPEER=stranger", "!requirepeer", 15),
        (HOSTS + " port={nobody},{primary}", TLS, 15),
        (HOSTS + " port={standby},{primary}", STANDBY, 15),
        (HOSTS + " port={standby},{primary} target_session_attrs=primary", TLS, 15),
        (HOSTS + " port={standby},{primary} PGTARGETSESSIONATTRS=read-write", TLS, 15),
        (HOSTS + " port={primary},{standby} target_session_attrs=standby", STANDBY, 15),
        (HOSTS + " port={primary},{standby} target_session_attrs=read-only", STANDBY, 15),
        (HOSTS + " port={primary},{standby} target_session_attrs=prefer-standby", STANDBY, 15),
        (HOSTS + " port={primary},{nobody} target_session_attrs=prefer-standby", TLS, 15),
        ("target_session_attrs=standby", "!target_session_attrs", 15),
        ("target_session_attrs=read-write options=-cdefault_transaction_read_only=on", "!target_session_attrs", 15),
    ],
)
def test_a_setting(site, clients, settings, expected, since):
    site.serve("manual")
    clients.check(settings, expected, since)


def test_requirepeer_accepts_the_servers_account(site, clients):
    account = site.server.home.path.owner()
    clients.check(f"host={{files}} hostaddr='' requirepeer={account}", PLAIN)


def test_load_balance_hosts_reaches_every_host(site, clients):
    site.serve("manual")
    conninfo = clients.prepare(HOSTS + " port={primary},{standby} PGLOADBALANCEHOSTS=random", None)
    seen = set()
    wait_until(lambda: seen.add(clients.hoglake(conninfo)[0]) or len(seen) == 2 or None in seen)
    assert seen == {TLS, STANDBY}


def test_the_files_in_the_home_folder(site, clients):
    site.serve("manual")
    files, folder = site.certificates, clients.home / ".postgresql"
    shutil.copy(files.file("root.crt"), folder)
    shutil.copy(files.file("holder.crt"), folder / "postgresql.crt")
    files.copy_key("holder", folder / "postgresql.key")
    clients.check("sslmode=verify-full user=holder", "holder postgres TLSv1.3 /CN=holder")
    clients.check("sslmode=require sslcertmode=require", f"{TLS} /CN=holder", since=16)
    clients.check("sslmode=require sslcertmode=disable", TLS, since=16)
    files.copy_key("holder", folder / "postgresql.key", 0o644)
    clients.check("sslmode=require", "!0600")
    files.copy_key("modern", folder / "postgresql.key")
    clients.check("sslmode=require", "!key")
    shutil.copy(files.file("revoked.crl"), folder / "root.crl")
    clients.check("sslmode=require sslcertmode=disable", "!revoked", since=16)


def test_the_password_file_needs_no_user_variable(site, clients):
    site.serve("manual")
    file, base = clients.home / ".pgpass", f"host={LOOPBACK} port={{primary}} dbname=postgres"
    file.write_text(f"*:*:*:stranger:wrong\n{LOOPBACK}:{site.server.port}:postgres:{OWN_NAME}:{PASSWORD}\n")
    file.chmod(0o600)
    clients.check("", f"{OWN_NAME} postgres TLSv1.3", base=base)
    clients.check("USER=stranger", f"{OWN_NAME} postgres TLSv1.3", base=base)
    clients.check("dbname=other", "!requires a password", base=base)
    file.chmod(0o640)
    clients.check("", "!chmod", base=base)


def test_service_files(site, clients):
    site.serve("manual")
    group = f"user=app\npassword={PASSWORD}\n  # a comment\n\ndbname=other\ndbname=postgres\n"
    (clients.home / ".pg_service.conf").write_text(
        f"[first]\n{group}[broken]\npassword {PASSWORD}\n[loop]\nservice=first\n"
    )
    (clients.home / "pg_service.conf").write_text(f"[first]\nuser=nobody\n[system]\n{group}sslmode=disable\n")
    (clients.home / "elsewhere").write_text(f"[first]\nuser=open\n{group}")
    base = f"host={LOOPBACK} port={{primary}}"
    for settings, expected in [
        ("PGSERVICE=first PGDATABASE=postgres PGUSER=open", "app other TLSv1.3"),
        ("dbname=postgres", TLS),
        ("service=system", "app other unencrypted"),
        ("service=absent", "!service"),
        ("service=broken", "!line 9"),
        ("service=loop", "!nested service"),
        ("PGSERVICEFILE={home}/elsewhere", "open other TLSv1.3"),
        ("PGSERVICEFILE={home}/absent", "!service file"),
    ]:
        clients.check(settings, expected, base=base)


def test_a_later_connection_ignores_a_change_of_the_environment(site, clients):
    site.serve("manual")
    clients.prepare(f"PGHOST={LOOPBACK} PGPORT={{primary}} PGDATABASE=postgres PGUSER=app PGPASSWORD={PASSWORD}", None)
    with contextlib.closing(Session.with_hoglake()) as db:
        db.run("ATTACH 'hoglake:postgres:application_name=steady' AS lake (READ_ONLY)")
        clients.prepare("PGPORT={nobody} PGDATABASE=other PGUSER=open", None)
        site.monitors[0](
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE application_name = 'steady'"
        )
        db.run("FROM hog_snapshots('lake')")
        assert site.monitors[0](f"{SEEN} application_name = 'steady'") == [(TLS,)]


def test_a_replication_connection_is_refused_by_name(site, clients):
    seen, message = clients.hoglake(f"{clients.base} replication=database")
    assert (seen, "remove the replication setting" in message) == (None, True)


def test_an_encrypted_key_needs_its_password_and_asks_no_terminal(site, clients):
    site.serve("manual")
    key = clients.home / "encrypted.key"
    command = [program("openssl"), "pkey", "-in", site.certificates.file("holder.key"), "-out", key]
    subprocess.run([*command, "-aes256", "-passout", f"pass:{PASSWORD}"], check=True)
    settings = f"user=holder sslmode=require sslcert={{files}}/holder.crt sslkey={key}"
    clients.check(f"{settings} sslpassword={PASSWORD}", "holder postgres TLSv1.3 /CN=holder")
    seen, message = clients.hoglake(clients.prepare(settings, None))
    assert (seen, "private key" in message) == (None, True)


def test_a_process_with_many_open_files_connects(site, clients):
    """libpq must wait with poll(), as select() cannot take a descriptor above 1023."""
    site.serve("manual")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 8192)), hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        for _ in range(3000):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        assert clients.hoglake(clients.base)[0] == TLS
