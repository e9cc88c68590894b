"""Writes the settings that deploy/compose.yaml reads, in which every path is a container's."""

from pathlib import Path, PurePosixPath

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from remit_contracts.keys import write_secret_file

_CONTAINER_DIRECTORY = PurePosixPath("/etc/remit")
_PATH_VARIABLES = ("REMIT_KEY_FILE", "REMIT_TRUST_FILE", "REMIT_SECRETS_DIR")
_DOUBLE_QUOTED_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "$": "\\$"})


def write_container_settings(config_directory: Path, name: str, variables: dict[str, str]) -> None:
    """Write `variables` to `compose/NAME.env`, and copy the CA files they name to `compose/ca/`."""

    def copy_ca_file(source: str, file_name: str) -> str:
        relative_path = f"compose/ca/{file_name}"
        write_secret_file(
            config_directory / relative_path, Path(source).read_text("utf-8", "replace")
        )
        return str(_CONTAINER_DIRECTORY / relative_path)

    variables = dict(variables)
    for variable in variables.keys() & _PATH_VARIABLES:
        relative_path = Path(variables[variable]).relative_to(config_directory)
        variables[variable] = str(_CONTAINER_DIRECTORY / relative_path)
    kafka_ca_file = variables.get("REMIT_KAFKA_CA_FILE", "")
    if Path(kafka_ca_file).is_file():
        variables["REMIT_KAFKA_CA_FILE"] = copy_ca_file(kafka_ca_file, "kafka.crt")
    database_url = variables.get("REMIT_DATABASE_URL", "")
    # `sslrootcert` can also be the word `system`.
    postgres_ca_file = str(conninfo_to_dict(database_url).get("sslrootcert", ""))
    if Path(postgres_ca_file).is_file():
        container_path = copy_ca_file(postgres_ca_file, "postgres.crt")
        variables["REMIT_DATABASE_URL"] = make_conninfo(database_url, sslrootcert=container_path)

    lines = [
        f'{variable}="{value.translate(_DOUBLE_QUOTED_ESCAPES)}"\n'
        for variable, value in variables.items()
    ]
    write_secret_file(config_directory / "compose" / f"{name}.env", "".join(lines))
