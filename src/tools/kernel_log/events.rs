//! Turns a configuration's names into events of this machine.

use strum::VariantNames;

use super::configuration::{Configuration, Switch};
use crate::counting::backend::Options;
use crate::counting::inventory::Inventory;
use crate::error::{ErrorKind, Result};
use crate::events::event::patches_kernels;
use crate::tools::ledger::EventList;

/// Counters and metrics of GPUs up to Volta, and what counts the same today.
const MODERN_EQUIVALENTS: [(&str, &str); 35] = [
    ("achieved_occupancy", "sm__warps_active.avg.pct_of_peak_sustained_active"),
    ("active_cycles", "sm__cycles_active.sum"),
    ("active_cycles_pm", "sm__cycles_active.sum"),
    ("active_warps", "sm__warps_active.sum"),
    ("active_warps_pm", "sm__warps_active.sum"),
    ("branch", "smsp__inst_executed_op_branch.sum"),
    ("cta_launched", "sm__ctas_launched.sum"),
    ("divergent_branch", "smsp__sass_branch_targets_threads_divergent.sum"),
    ("dram_read_bytes", "dram__bytes_read.sum"),
    ("dram_write_bytes", "dram__bytes_write.sum"),
    ("elapsed_cycles_sm", "sm__cycles_elapsed.sum"),
    ("fb_subp0_read_sectors", "dram__sectors_read.sum"),
    ("fb_subp0_write_sectors", "dram__sectors_write.sum"),
    ("fb_subp1_read_sectors", "dram__sectors_read.sum"),
    ("fb_subp1_write_sectors", "dram__sectors_write.sum"),
    ("flop_count_dp", "flops_fp64"),
    ("flop_count_hp", "flops_fp16"),
    ("flop_count_sp", "flops_fp32"),
    ("gld_request", "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum"),
    ("gst_request", "l1tex__t_requests_pipe_lsu_mem_global_op_st.sum"),
    ("inst_executed", "smsp__inst_executed.sum"),
    ("inst_issued", "smsp__inst_issued.sum"),
    ("instructions", "smsp__inst_executed.sum"),
    ("ipc", "sm__inst_executed.avg.per_cycle_active"),
    ("l1_global_load_hit", "l1tex__t_sectors_pipe_lsu_mem_global_op_ld_lookup_hit.sum"),
    ("l1_global_load_miss", "l1tex__t_sectors_pipe_lsu_mem_global_op_ld_lookup_miss.sum"),
    ("l1_shared_bank_conflict", "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"),
    ("local_load", "smsp__inst_executed_op_local_ld.sum"),
    ("local_store", "smsp__inst_executed_op_local_st.sum"),
    ("shared_load", "smsp__inst_executed_op_shared_ld.sum"),
    ("shared_store", "smsp__inst_executed_op_shared_st.sum"),
    ("sm_cta_launched", "sm__ctas_launched.sum"),
    ("thread_inst_executed", "smsp__thread_inst_executed.sum"),
    ("threads_launched", "smsp__threads_launched.sum"),
    ("warps_launched", "sm__warps_launched.sum"),
];

const LEAST_SIMILARITY: f64 = 0.75;

pub struct Column {
    /// The name as the configuration spells it.
    pub title: String,
    /// The name to count, without `:device`.
    pub event: String,
}

/// The events that `device` can count. Old names that it lacks get a warning and are left out.
pub fn choose(
    configuration: &Configuration,
    inventory: &'static Inventory,
    device: usize,
) -> Result<Vec<Column>> {
    let (mut event_list, mut columns) = (EventList::new(Options::BATCHED_IN_RANGES), Vec::new());
    for (name, line) in &configuration.events {
        let title = with_listed_case(inventory, name);
        let mut event = title.clone();
        if configuration.has(Switch::CounterModeAggregate)
            && inventory.base_names().contains(&title)
        {
            let sum = format!("{title}:stat=sum");
            event = inventory.find(&sum).map_or(event, |_| sum);
        }
        let count = event_list.names().count();
        // A translated name could need another pass, and so stop a configuration that has worked.
        let found = inventory.find(&format!("{event}:device={device}"));
        let added = match found.ok().and_then(|found| inventory.stands_for(&found)) {
            Some(_) => Err(ErrorKind::UnknownEvent.because("it is nvprof's")),
            None => event_list.add(inventory, &event, Some(device)),
        };
        match added {
            Ok(()) if event_list.names().count() == count => {}
            Ok(()) => columns.push(Column { title, event }),
            Err(error) if error.kind == ErrorKind::UnknownEvent && !name.contains("__") => {
                let (place, hint) = (configuration.place(*line), hint(name));
                log::warn!("{place}: this GPU has no counter {name}, so it is left out{hint}");
            }
            Err(error) if matches!(error.kind, ErrorKind::UnknownEvent | ErrorKind::MultiPass) => {
                return Err(configuration.at(*line, &error));
            }
            Err(error) => return Err(error),
        }
    }
    if let Some(column) = columns.iter().find(|column| patches_kernels(&column.event)) {
        log::warn!(
            "{} is counted by sass instrumentation, which slows kernels and distorts gputime",
            column.title
        );
    }
    if !columns.is_empty() && configuration.has(Switch::ConcKernelTrace) {
        log::warn!("conckerneltrace is ignored: kernels that are counted run one at a time");
    }
    Ok(columns)
}

/// Restores the capitals that a few base names have, as the configuration is read in lower case.
fn with_listed_case(inventory: &Inventory, name: &str) -> String {
    let restore = |base: &String| {
        let (start, rest) = name.split_at_checked(base.len())?;
        let is_whole = rest.is_empty() || rest.starts_with(['.', ':']);
        (is_whole && start.eq_ignore_ascii_case(base)).then(|| format!("{base}{rest}"))
    };
    inventory.base_names().iter().find_map(restore).unwrap_or_else(|| name.to_owned())
}

fn hint(name: &str) -> String {
    if let Some((_, modern)) = MODERN_EQUIVALENTS.iter().find(|(old, _)| *old == name) {
        return format!("; its modern equivalent is {modern}");
    }
    let similarity = |option: &&str| strsim::normalized_damerau_levenshtein(name, option);
    let options =
        Switch::VARIANTS.iter().copied().filter(|option| similarity(option) >= LEAST_SIMILARITY);
    let nearest = options.max_by(|left, right| similarity(left).total_cmp(&similarity(right)));
    nearest.map(|option| format!("; did you mean the option {option}?")).unwrap_or_default()
}
