//! Writes the recording of a job that never ran, to measure `report` on: `make_job PATH RANKS EVENTS`.

mod job;

fn main() -> anyhow::Result<()> {
    let [_, path, ranks, events] = &Vec::from_iter(std::env::args())[..] else {
        anyhow::bail!("give a path, ranks and events")
    };
    let ranks: i64 = ranks.parse()?;
    let steps = (events.parse::<u64>()?.div_ceil(job::EVENTS_A_STEP * ranks as u64)) as i64;
    let job = job::Job { ranks, ranks_on_a_host: 32, steps, functions: 2000, has_gpus: false };
    job.write(path.as_ref())?;
    println!("events={}", job::EVENTS_A_STEP as i64 * steps * ranks);
    Ok(())
}
