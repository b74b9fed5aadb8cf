"""A real S3 server on loopback, and what DuckDB needs to reach it and nothing else."""

import contextlib
import http.client
import secrets
from collections.abc import Iterator
from dataclasses import dataclass

from harness.packages import stock_extension
from harness.servers import LOOPBACK, Home, free_port, program
from harness.session import literal

BUCKET = "lakes"


@dataclass(frozen=True)
class S3:
    port: int
    key: str
    secret: str

    @property
    def setup(self) -> str:
        """SQL for a new DuckDB. The endpoint is also a setting, so a request that misses the secret stays here."""
        endpoint = literal(f"{LOOPBACK}:{self.port}")
        return (
            f"LOAD {literal(stock_extension('httpfs'))}; "
            f"SET GLOBAL http_proxy = ''; SET GLOBAL s3_endpoint = {endpoint}; "
            "SET GLOBAL s3_url_style = 'path'; SET GLOBAL s3_use_ssl = false; "
            f"CREATE OR REPLACE SECRET s3 (TYPE s3, KEY_ID '{self.key}', SECRET '{self.secret}', "
            f"ENDPOINT {endpoint}, REGION 'us-east-1', URL_STYLE 'path', USE_SSL false)"
        )

    def new_path(self) -> str:
        return f"s3://{BUCKET}/{secrets.token_hex(8)}"

    def is_ready(self) -> bool:
        with contextlib.closing(http.client.HTTPConnection(LOOPBACK, self.port)) as connection:
            try:
                connection.request("GET", "/minio/health/cluster")
                return connection.getresponse().status == 200
            except ConnectionError:
                return False


@contextlib.contextmanager
def minio() -> Iterator[S3]:
    s3 = S3(free_port(), "tester", secrets.token_hex(12))
    command = [program("minio"), "server", "--quiet", "--address", f"{LOOPBACK}:{s3.port}"]
    variables = {"MINIO_ROOT_USER": s3.key, "MINIO_ROOT_PASSWORD": s3.secret}
    variables |= dict.fromkeys(["MINIO_BROWSER", "MINIO_UPDATE", "MINIO_CALLHOME_ENABLE"], "off")
    with contextlib.closing(Home(refuses_root=False)) as home:
        home.run("mkdir", "-p", f"objects/{BUCKET}")
        process = home.start([*command, "--console-address", f"{LOOPBACK}:{free_port()}", "objects"], variables)
        try:
            home.wait_for(process, s3.is_ready)
            yield s3
        finally:
            process.kill()
            process.wait()
