"""A real Slurm of one node, on loopback, with all its files in one folder."""

import contextlib
import os
import socket
import subprocess
import time

import portpicker

CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
MpiDefault=none
MailProg=/bin/true
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes={host} Default=YES
"""


@contextlib.contextmanager
def cluster(folder):
    """Gives the environment that points Slurm's commands at it."""
    folder.mkdir()
    ports = [portpicker.pick_unused_port() for _ in range(2)]
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(CONF.format(host=host, ports=ports, folder=folder))
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    env = {"SLURM_CONF": str(folder / "slurm.conf")}
    files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    munge = ["munged", "--foreground", "--force", *(f"--{flag}={folder}/munge.{name}" for flag, name in files.items())]
    with contextlib.ExitStack() as stack:
        log = stack.enter_context((folder / "daemons.log").open("w"))
        for program in (munge, ["slurmctld", "-D"], ["slurmd", "-D"]):
            daemon = stack.enter_context(subprocess.Popen(program, env=os.environ | env, stdout=log, stderr=log))
            stack.callback(daemon.terminate)
            time.sleep(1)
        stack.callback(subprocess.run, ["scancel", "--me"], env=os.environ | env)
        yield env
