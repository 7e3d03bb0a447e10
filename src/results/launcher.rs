//! What a process's launcher and batch system say about it.

use serde::{Deserialize, Serialize};

use super::Launch;
use crate::config;
use crate::config::launchers::{self, Environment, HYDRA, Launcher, TORCHRUN};
use crate::os::family;

const BATCH_JOBS: [&str; 4] = ["FLUX_ENCLOSING_ID", "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"];

/// What one launcher's variables say of a process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Claim {
    variable: String,
    rank: u32,
    ranks: Option<u32>,
    id: Option<String>,
}

/// All launchers whose variables a process has. An outer launcher's variables are inherited.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Launchers {
    claims: Vec<Claim>,
    batch_job: Option<String>,
    /// Slurm gives a requeued job the same ids again.
    restart: Option<String>,
}

impl Launchers {
    pub fn current() -> Self {
        Self::read(&config::text, hydra_id)
    }

    fn read(value_of: Environment, hydra_id: impl Fn() -> Option<String>) -> Self {
        let first = |variables: &[&str]| variables.iter().find_map(|name| value_of(name));
        let claim = |launcher: &Launcher| {
            let rank = value_of(launcher.rank)?.parse().ok()?;
            let id = if *launcher == HYDRA { hydra_id() } else { first(launcher.id) };
            Some(Claim {
                variable: launcher.rank.to_owned(),
                rank,
                ranks: launcher.ranks(value_of).filter(|&ranks| rank < ranks),
                // torchrun's default.
                id: id.filter(|id| id != "none"),
            })
        };
        let mut claims: Vec<_> = launchers::innermost_first(value_of).filter_map(claim).collect();
        match &mut claims[..] {
            // No other launcher's variables describe torchrun's workers. They share the id of one
            // that has started all of their torchruns.
            [inner, outer @ ..] if inner.variable == TORCHRUN.rank && inner.ranks.is_some() => {
                let each = TORCHRUN.local_ranks.and_then(value_of).and_then(|it| it.parse().ok());
                let workers = |claim: &Claim| claim.ranks?.checked_mul(each?);
                let mut of_all = outer.iter().filter(|claim| workers(claim) == inner.ranks);
                inner.id = of_all.find_map(|claim| claim.id.clone()).or(inner.id.take());
                claims.truncate(1);
            }
            _ => claims.retain(|claim| claim.variable != TORCHRUN.rank),
        }
        Self { claims, batch_job: first(&BATCH_JOBS), restart: value_of("SLURM_RESTART_COUNT") }
    }

    /// The launchers that ran since `inherited` was read, if any did.
    pub fn below(&self, inherited: &Self) -> Option<Self> {
        let is_own = |claim: &&Claim| !inherited.claims.contains(claim);
        let claims: Vec<_> = self.claims.iter().filter(is_own).cloned().collect();
        (!claims.is_empty()).then(|| Self { claims, ..self.clone() })
    }

    pub fn rank(&self) -> Option<u32> {
        self.claims.first().map(|claim| claim.rank)
    }

    pub fn launch(&self) -> Launch {
        let (mut ranks, mut id) = (None, None);
        for claim in &self.claims {
            // Skip an outer launcher's values, which the other ranks may not share.
            if Some(claim.rank) == self.rank() && (ranks.is_none() || ranks == claim.ranks) {
                (ranks, id) = (claim.ranks, id.or(claim.id.clone()));
            }
        }
        let job = self.batch_job.clone().or_else(|| id.take());
        let step = match &self.restart {
            Some(restart) => id.map(|id| format!("{id} (restart {restart})")),
            None => id,
        };
        Launch { job, step, ranks }
    }
}

/// MPICH's `mpiexec` sets no job id, but gives each node's proxy the same `--control-port`.
fn hydra_id() -> Option<String> {
    family::ancestors(std::process::id()).map(family::command_of).find_map(|command| {
        let proxy = command.first().filter(|program| program.ends_with("hydra_pmi_proxy"));
        proxy.and(command.iter().skip_while(|word| *word != "--control-port").nth(1)).cloned()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launchers(variables: &str) -> Launchers {
        let pairs = variables.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        let value_of = |name: &str| Some(pairs.clone().find(|pair| pair.0 == name)?.1.to_owned());
        Launchers::read(&value_of, || value_of("hydra"))
    }

    fn describe(launchers: &Launchers) -> String {
        let Launch { job, step, ranks } = launchers.launch();
        let number = |number: Option<u32>| number.map(|number| number.to_string());
        let parts = [job, step, number(launchers.rank()), number(ranks)];
        parts.map(|part| part.unwrap_or("-".into())).join(" ")
    }

    #[test]
    fn each_launcher_gives_the_job_the_step_the_rank_and_the_ranks() {
        let srun = "SLURM_JOB_ID=77 SLURM_STEP_ID=2 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2";
        let mpirun = "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 PMIX_RANK=5 PMIX_NAMESPACE=n";
        let flux = "FLUX_TASK_RANK=3 FLUX_JOB_SIZE=4 FLUX_JOB_ID=f1 PMI_RANK=3 PMI_SIZE=4";
        let jsrun = "JSM_NAMESPACE_RANK=2 JSM_NAMESPACE_SIZE=6 PMIX_RANK=2 PMIX_NAMESPACE=3";
        for (variables, expected) in [
            (&*format!("{jsrun} LSB_JOBID=41"), "41 3 2 6"),
            ("RANK=1 WORLD_SIZE=2 TORCHELASTIC_RUN_ID=t", "t - 1 2"),
            (&format!("{srun} RANK=1 WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none"), "77 - 1 2"),
            (&format!("{mpirun} RANK=0 WORLD_SIZE=2 TORCHELASTIC_RUN_ID=t"), "t - 0 2"),
            (&format!("{srun} RANK=6 WORLD_SIZE=8"), "77 - 6 8"),
            (&format!("{srun} RANK=6 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4"), "77 2 6 8"),
            // Other steps have the other torchruns.
            (&format!("{srun} RANK=6 WORLD_SIZE=8 LOCAL_WORLD_SIZE=2"), "77 - 6 8"),
            // What a job script has exported.
            (&format!("{srun} RANK=0 WORLD_SIZE=2"), "77 2 1 2"),
            (&format!("{mpirun} RANK=0 WORLD_SIZE=1"), "n - 5 8"),
            ("RANK=3", "- - - -"),
            ("", "- - - -"),
            (mpirun, "n - 5 8"),
            (&format!("{mpirun} {srun}"), "77 n 5 8"),
            (srun, "77 2 1 2"),
            (&format!("{srun} PMIX_RANK=1 PMIX_NAMESPACE=n"), "77 2 1 2"),
            (&format!("{srun} PMI_RANK=1 PMI_SIZE=2"), "77 2 1 2"),
            (&format!("{srun} PMI_RANK=1 PMI_SIZE=8"), "77 - 1 8"),
            (&format!("{srun} SLURM_RESTART_COUNT=1"), "77 2 (restart 1) 1 2"),
            ("SLURM_JOB_ID=77 SLURM_PROCID=0 SLURM_NTASKS=8", "77 - 0 -"),
            ("PMI_RANK=2 PMI_SIZE=3 hydra=n1:40000", "n1:40000 - 2 3"),
            ("MV2_COMM_WORLD_RANK=2 MV2_COMM_WORLD_SIZE=3 MPIRUN_ID=9", "9 - 2 3"),
            ("PBS_JOBID=5.pbs PALS_APID=a PALS_RANKID=2 PMI_RANK=2 PMI_SIZE=6", "5.pbs a 2 6"),
            ("PALS_APID=a PALS_RANKID=2 PMIX_RANK=2", "a - 2 -"),
            (flux, "f1 - 3 4"),
            (&format!("{flux} FLUX_ENCLOSING_ID=f0 {srun}"), "f0 f1 3 4"),
            ("PMI_RANK=x SLURM_PROCID=4 SLURM_STEP_NUM_TASKS=4", "- - 4 -"),
        ] {
            assert_eq!(describe(&launchers(variables)), expected, "{variables}");
        }
    }

    #[test]
    fn pals_has_the_ranks_in_the_header_of_its_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let pals = format!("PMIX_RANK=2 PALS_RANKID=2 PALS_APINFO={}", file.path().display());
        for (version, words, ranks) in [(1, 40, "24"), (5, 40, "24"), (6, 40, "-"), (5, 20, "-")] {
            let mut header = [7u32; 40];
            (header[0], header[20]) = (version, 24);
            std::fs::write(&file, header.map(u32::to_ne_bytes)[..words].concat()).unwrap();
            assert_eq!(describe(&launchers(&pals)), format!("- - 2 {ranks}"));
        }
    }

    #[test]
    fn a_launcher_below_the_command_wins_over_what_the_command_inherited() {
        let outer = "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1";
        let inner = launchers(&format!("{outer} SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=4"));
        assert_eq!(describe(&inner.below(&launchers(outer)).unwrap()), "- - 2 4");
        assert_eq!(inner.below(&inner), None);
    }
}
