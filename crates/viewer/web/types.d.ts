// The server's answers: see ../src/answers. Times on the timeline are nanoseconds from the start of a row's clock.

export type Maybe = number | null;
/** The first rows of a list, and how many it has in all. */
export type Top<Row> = { count: number; rows: Row[] };
export type Named = { name: string; short: string };
export type OfKernel = { short: string; key: string };
export type Code = { function: string | null; file: string | null; line: Maybe };

export type Opening = { version: string; kinds: string[]; sides: Omit<Side, "number">[] };
export type Row = {
  group: number;
  label: string;
  kind: "thread" | "stream" | "counter" | "slot";
  unit: string;
  is_folded: boolean;
};
export type Side = {
  number: number;
  name: string;
  duration: number;
  events: number;
  is_large: boolean;
  summary_takes_long: boolean;
  /** A job with too many ranks to hold at once, and those that are shown unless others are chosen. */
  job: { ranks: number; first: string } | null;
  warnings: string[];
  row_count: number;
  groups: Record<number, { label: string; clock: number; in_cycles: boolean }>;
  rows: Record<number, Row>;
};

export type Drawn = { slices: number[]; samples: number[]; depth: number; steps: number[]; scale: [number, number] };
export type Picture = {
  names: [string, number, number][];
  rows: Record<number, Drawn>;
  missing: number;
  coarse: number;
  lacks_curves: boolean;
  damaged_files: number;
};
export type Path = { legs: number[]; names: [string, string][] };
export type Address = { row: number; kind: number; start: number; length: number; tag: number };
export type StackFrame = { short: string; kind: string; place: string; is_origin: boolean };
export type Event = Named & {
  key: string | null;
  facts: [string, string | number][];
  stacks: [string, StackFrame[]][];
  causes: Address[];
  effects: Address[];
};
export type Statistic = Named & { kind: string; key: string | null; count: number; total_ns: number; max_ns: number };

export type Statistics = Top<Statistic> & { damaged_files: number };

export type Frame = Named & { kind: string; place: string | null; key: string | null };
/** Five numbers a node: its parent's place, its frame's, and its CPU, wait and GPU time. */
export type Flame = {
  frames: Frame[];
  nodes: number[];
  totals: number[];
  least_share: number;
  damaged_files: number;
  rows_on_other_clocks?: number;
};

export type Finding = Code & {
  kind: string;
  title: string;
  of_kernel: OfKernel | null;
  evidence: string;
  change: string;
  gain: number;
  predicted_ns: number;
};
export type Total = { name: string; count: number; total_ns: number };
export type Timed = Total & { short: string; max_ns: number };
export type Shape = { grid: number[] | null; block: number[] | null; registers: Maybe };
export type Kernel = Total &
  OfKernel & {
    median_ns: number;
    p5_ns: number;
    p95_ns: number;
    variant_count: number;
    variants: (Shape & { count: number; total_ns: number })[];
  };
export type Measured = Shape &
  OfKernel & {
    name: string;
    gpu: string;
    total_ns: Maybe;
    mean_ns: Maybe;
    launches: Maybe;
    bound: { kind: string; roof: string; percent: number } | null;
    occupancy: { possible_percent: number; limit: string } | null;
    metrics: Record<string, number>;
    units: Record<string, string>;
  };
export type GpuFigures = Record<
  | "kernel_count"
  | "kernel_ns"
  | "span_ns"
  | "busy_ns"
  | "idle_ns"
  | "compute_ns"
  | "exposed_communication_ns"
  | "exposed_copy_ns"
  | "idle_in_short_gaps_ns"
  | "before_ns"
  | "peak_memory_bytes",
  Maybe
>;
export type Life = { pid: number; exit_code: Maybe; signal: Maybe; wall_ns: Maybe; cpu_ns: Maybe };
export type Summary = {
  command: string;
  formats: string[] | null;
  snapshot: string | null;
  complete: boolean;
  lost_records: number;
  duration_ns: number;
  in_cycles: boolean;
  paused_ns: number;
  cpu_ns: Maybe;
  sampling: { samples: Maybe };
  gpu: GpuFigures;
  judged: { ns: number; unprofiled_ns: number; steps: Maybe; by_kind: Record<string, number> } | null;
  /** A few of the steps that were judged, or else all that was. */
  evidence: Span | null;
  failure: { exit_code: Maybe; signal: Maybe } | null;
  standing_threads: Top<{
    name: string;
    tid: number;
    ranges: string[];
    frames: string[];
    wait: string | null;
    for_ns: Maybe;
  }>;
  standing_streams: Top<{ gpu: Maybe; stream: Maybe; short: string; state: string; launched_ago_ns: number }>;
  steps: { name: string; count: number; p50_ns: number; p99_ns: number; worst_ns: number; worst_step: number } | null;
  findings: Finding[];
  warnings: Top<string>;
  hints: string[];
  gpus: Top<GpuFigures & { name: string; ordinal: number }>;
  ranks: Top<
    Life & { rank: number; host: string; mpi_ns: Maybe; outside_mpi_ns: Maybe; kernel_ns: Maybe; sent_bytes: Maybe }
  >;
  kernels: Top<Kernel>;
  measured_kernels: Top<Measured>;
  listed_kernels: Top<OfKernel & { name: string; samples: Maybe; mean_lanes: Maybe }>;
  own_lines: Top<Code & { cpu_ns: number; wait_ns: number; gpu_ns: number }>;
  copies: Top<Total & { bytes: Maybe; bytes_per_second: Maybe; pageable: boolean }>;
  collectives: Top<Total & { bytes: Maybe }>;
  unfinished: Top<Named & { count: number; state: string }>;
  ranges: Top<Timed & { unfinished: number; cpu_ns: Maybe; gpu_ns: Maybe; estimated_gpu_ns: Maybe }>;
  functions: Top<
    Named & {
      file: string | null;
      module: string | null;
      self_ns: Maybe;
      total_ns: Maybe;
      gpu_ns: Maybe;
      wait_ns: Maybe;
    }
  >;
  waits: Top<Total & Code & { max_ns: number }>;
  calls: Top<Timed>;
  processes: Top<Life & { command: string; threads: number; peak_rss_bytes: Maybe }>;
};

export type Tally = {
  samples?: number;
  cycles?: number;
  hits?: number;
  mean_lanes?: number;
  stalls?: [string, number][];
  masks?: [string, number][];
  mask_count: number;
  sectors?: number;
  least_sectors?: number;
};
export type Instruction = {
  offset: Maybe;
  text: string | null;
  tally: Tally;
  waits_for: Maybe;
  awaited: Maybe;
  /** Places in the listing's lines: its own, and then the calls that it was inlined at. */
  lines: number[];
};
export type Line = { file: string | null; line: number; source: string | null; tally: Tally | null };
export type Listing = {
  variant: number;
  architecture: string | null;
  resources: Record<string, Maybe>;
  tally: Tally;
  instruction_count: number;
  instructions: Instruction[];
  lines: Line[];
};
export type KernelDetails = Named & {
  launched_from: Top<Code & { gpu_ns: number }>;
  variant_count: number;
  variants: Listing[];
  warnings: string[];
};

export type Comparison = { a_ns: number; b_ns: number; change_ns: number; percent: Maybe; noise_ns: Maybe };
export type Change = Named & Comparison & { kind: string; key: string | null; significant: boolean };
export type Changes =
  | { refusal: string }
  | {
      time: Comparison;
      steps: { name: string; a_count: number; b_count: number } | null;
      changes: Top<Change>;
      warnings: string[];
    };

export type Answers = {
  opening: Opening;
  summary: Summary;
  picture: Picture;
  curves: null;
  path: Path | null;
  event: Event | null;
  statistics: Statistics;
  search: Address | null;
  flame: Flame;
  kernel: KernelDetails | null;
  changes: Changes;
};

/** One side's part of a tab. `update` is called when the view has changed, and `signal` ends its work. */
export type Pane = { node: HTMLElement; update?: () => void };
export type MakePane = (side: Side, signal: AbortSignal) => Pane;
export type Span = { from: number; to: number };
