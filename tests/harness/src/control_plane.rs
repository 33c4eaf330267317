//! A highly available control plane. Each machine has a master, an etcd member and its own network
//! namespace on the switch.

use std::process::Command;

use crate::eventually;
use crate::fleet::drupe;
use crate::network::{self, inside};
use crate::process::{Daemon, Run, command};
use crate::sandbox::shell;

pub struct Machine {
    pub name: String,
    pub address: String,
    /// How many machines the control plane has.
    count: u8,
    pub master: Option<Daemon>,
    pub etcd: Option<Daemon>,
}

fn address(number: u8) -> String {
    format!("10.9.0.{}", 10 + number)
}

/// Returns the etcd flags that `drupe serve`, `migrate` and `restore` need.
pub fn etcd_flags(count: u8) -> String {
    let urls: Vec<_> =
        (1..=count).map(|number| format!("https://{}:2379", address(number))).collect();
    format!(
        "--etcd {} --cluster-key-file cluster.key --etcd-ca etcd-ca.pem --etcd-cert client.pem --etcd-key client.key",
        urls.join(",")
    )
}

/// Makes the switch, the certificates and the machines, and starts etcd. No master runs yet.
pub fn machines<const COUNT: usize>() -> [Machine; COUNT] {
    network::make_switch();
    let count = u8::try_from(COUNT).expect("a few");
    let names =
        Vec::from_iter((1..=count).map(|number| format!("IP:{}", address(number)))).join(",");
    shell(&format!(
        "openssl rand -hex 32 >cluster.key
        new='openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256'
        $new -subj /CN=ca -keyout etcd-ca.key -out etcd-ca.pem
        leaf=\"$new -CA etcd-ca.pem -CAkey etcd-ca.key -addext basicConstraints=CA:false\"
        $leaf -subj /CN=etcd -addext subjectAltName={names} -addext extendedKeyUsage=serverAuth -keyout etcd.key -out etcd.pem
        $leaf -subj /CN=drupe -addext extendedKeyUsage=clientAuth -keyout client.key -out client.pem"
    ));
    let mut numbers = 1..;
    [(); COUNT].map(|()| {
        let number = numbers.next().expect("a few");
        let (name, address) = (format!("m{number}"), address(number));
        network::make_host(&name, &address);
        let mut machine = Machine { name, address, count, master: None, etcd: None };
        machine.start_etcd();
        machine
    })
}

impl Machine {
    pub fn start_etcd(&mut self) {
        let Self { name, address: own, .. } = self;
        let peers =
            Vec::from_iter((1..=self.count).map(|n| format!("m{n}=http://{}:2380", address(n))))
                .join(",");
        let flags = format!(
            "--name {name} --data-dir {name}-etcd --initial-cluster {peers} --pre-vote
            --listen-peer-urls http://{own}:2380 --initial-advertise-peer-urls http://{own}:2380
            --listen-client-urls https://{own}:2379 --advertise-client-urls https://{own}:2379
            --cert-file etcd.pem --key-file etcd.key --trusted-ca-file etcd-ca.pem --client-cert-auth --enable-grpc-gateway=false"
        );
        self.etcd = Some(Daemon::start("etcd", &mut inside(name, &command("etcd", &flags))));
    }

    pub fn serve(&self) -> Command {
        inside(
            &self.name,
            &drupe(&format!("serve --data-dir {} {}", self.name, etcd_flags(self.count))),
        )
    }

    pub fn start_master(&mut self) {
        self.master = Some(Daemon::start(&self.name, &mut self.serve()));
    }

    /// Waits until its master answers, and leaves a kubeconfig for it outside the machine.
    pub fn wait(&self) {
        let Self { name, address, .. } = self;
        let copy = format!("sed s/127.0.0.1/{address}/ {name}/admin.kubeconfig >{name}.kubeconfig");
        eventually(|| command("sh", "-c").arg(&copy).outcome(), |(succeeded, ..)| *succeeded);
        eventually(|| self.drupe("get namespaces").outcome(), |(succeeded, ..)| *succeeded);
    }

    pub fn drupe(&self, words: &str) -> Command {
        drupe(&format!("--kubeconfig {}.kubeconfig {words}", self.name))
    }

    /// Says whether this master is the leader, according to its log.
    pub fn leads(&self) -> bool {
        let log = self.master.as_ref().map(Daemon::log).unwrap_or_default();
        log.rfind("it is the leader") > log.rfind("no longer the leader")
    }

    /// Prepares to run `etcdctl` against this machine's etcd member.
    pub fn etcdctl(&self, words: &str) -> Command {
        let flags = format!(
            "--endpoints https://{}:2379 --cacert etcd-ca.pem --cert client.pem --key client.key",
            self.address
        );
        command("etcdctl", &format!("{flags} {words}"))
    }
}
