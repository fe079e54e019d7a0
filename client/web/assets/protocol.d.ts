// The parts of proto/org.auxtrace.varlink that the dashboard reads, and the call tree that
// page_tree.c writes for it. Only tsc uses this file.

interface ThreadName {
  pid: number | null;
  tid: number | null;
  cpu?: number | null;
  comm: string | null;
}

interface Frame {
  ip: string;
  sym: string | null;
  symoff: number | null;
  dso: string | null;
}

interface Stack extends ThreadName {
  id: number;
  callchain: Frame[];
  rooted: boolean;
  exited: boolean;
}

interface Sample extends ThreadName, Frame {
  type: string;
  time: number | null;
  addr?: string;
  addr_sym?: string | null;
  addr_symoff?: number | null;
  flags?: string[];
  reason?: string;
  lost?: boolean;
}

/** What a frame stands for: a function, or else a thread or the root, which are of kind "group". */
interface Label {
  name: string;
  file: string;
  kind: string;
}

/** One thread's own counts. A path comes after its parent, and may come more than once. */
interface ThreadCounts extends ThreadName {
  capture: string;
  id: number;
  /** Rises among threads that had the same IDs in turn. */
  reuse: number;
  paths: number[];
  instructions: number[];
  calls: number[];
}

/** What has changed, on the call paths of all threads. Each has an entry in `parents` and in `functions`. */
interface PageTree {
  /** By which the server knows this answer for a while. */
  number: number;
  /** The IDs of the captures whose counts are all that they have, and replace the earlier ones. */
  whole: number[];
  labels: Label[];
  /** An earlier path, or -1. */
  parents: number[];
  /** An index into `labels`. */
  functions: number[];
  threads: ThreadCounts[];
}

interface CaptureStatus {
  capture: string;
  id: number;
  uid: number;
  opened: number;
  state: string;
  labels: Record<string, string>;
  instructions: number;
  bytes: { received: number; decoded: number; skipped: number; queued: number };
  gaps: Record<string, number>;
  limits: Record<string, number>;
  streams: {
    sink: string;
    trace_id: number;
    cpu: number | null;
    protocol: string;
    decoder: string;
    instructions: number;
  }[];
  threads: (ThreadName & { instructions: number })[];
  missing_images: { path: string; build_id: string | null; gaps?: number }[];
}
