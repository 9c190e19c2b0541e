import os
import shutil
import subprocess
from pathlib import Path

import click

from pillion.cli.options import config_option

# It is deleted and made anew in one transaction. Its priority lies after conntrack and before any NAT.
_RULES = """\
table inet pillion
delete table inet pillion
table inet pillion {{
    chain output {{
        type filter hook output priority -150; policy drop;
        meta skuid {{ {uids} }} accept
        ct direction reply accept comment "answers to those who call the pod"
        meta l4proto {{ tcp, udp }} th dport 53 jump refuse comment "a resolver on loopback is a way out too"
        oifname "lo" accept
        meta skuid >= 0 jump refuse
        ct state established,related accept comment "the last packets of a closed socket, which has no owner"
        icmpv6 type {{ nd-neighbor-solicit, nd-neighbor-advert, nd-router-solicit, mld2-listener-report }} accept
    }}
    chain refuse {{
        meta l4proto tcp reject with tcp reset
        reject with icmpx type admin-prohibited
    }}
}}
"""


@click.command()
@click.option(
    "--uid",
    "uids",
    type=click.IntRange(0, 2**32 - 2),
    multiple=True,
    default=[8118],
    show_default=True,
    help="The sidecar's.",
)
@click.option("--print", "--dry-run", "only_print", is_flag=True, help="Print the rules, and install nothing.")
@config_option
def lockdown(uids: tuple[int, ...], only_print: bool, path: Path) -> None:
    """Let only the sidecar's user out of this network namespace.

    It is for a pod's init container: on a host, it cuts off every other program. It reads no config.
    """
    rules = _RULES.format(uids=", ".join(map(str, uids)))
    if only_print:
        click.echo(rules, nl=False)
        return
    if not (nft := shutil.which("nft", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")):
        raise click.ClickException("nft is not installed; it comes with the package nftables")
    if (ran := subprocess.run([nft, "-f", "-"], input=rules, text=True, capture_output=True)).returncode:
        said = ran.stderr.strip().partition("\n")[0]
        raise click.ClickException(
            f"nothing was installed; this needs root with NET_ADMIN, and nf_tables. nft said: {said}"
        )
    click.echo(f"Only uid {', '.join(map(str, uids))} can now open connections out of this network namespace.")
