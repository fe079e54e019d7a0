-- The tables that perf's exported-sql-viewer.py reads, and one more for gaps. Row 0 is "unknown".
CREATE TABLE selected_events (id integer PRIMARY KEY, name text);
CREATE TABLE machines (id integer PRIMARY KEY, pid integer, root_dir text);
CREATE TABLE threads (
  id integer PRIMARY KEY, machine_id integer, process_id integer, pid integer, tid integer);
CREATE TABLE comms (
  id integer PRIMARY KEY, comm text, c_thread_id integer, c_time integer, exec_flag boolean,
  has_calls boolean);
CREATE TABLE comm_threads (id integer PRIMARY KEY, comm_id integer, thread_id integer);
CREATE TABLE dsos (
  id integer PRIMARY KEY, machine_id integer, short_name text, long_name text, build_id text);
CREATE TABLE symbols (
  id integer PRIMARY KEY, dso_id integer, sym_start integer, sym_end integer, binding integer,
  name text);
CREATE TABLE branch_types (id integer PRIMARY KEY, name text);
CREATE TABLE samples (
  id integer PRIMARY KEY, evsel_id integer, machine_id integer, thread_id integer, comm_id integer,
  dso_id integer, symbol_id integer, sym_offset integer, ip integer, time integer, cpu integer,
  to_dso_id integer, to_symbol_id integer, to_sym_offset integer, to_ip integer,
  branch_type integer, in_tx boolean, call_path_id integer, insn_count integer, cyc_count integer,
  flags integer);
CREATE TABLE call_paths (id integer PRIMARY KEY, parent_id integer, symbol_id integer, ip integer);
CREATE TABLE calls (
  id integer PRIMARY KEY, thread_id integer, comm_id integer, call_path_id integer,
  call_time integer, return_time integer, branch_count integer, call_id integer, return_id integer,
  parent_call_path_id integer, flags integer, parent_id integer, insn_count integer,
  cyc_count integer);
CREATE TABLE gaps (
  id integer PRIMARY KEY, thread_id integer, time integer, cpu integer, reason text, lost boolean);

INSERT INTO selected_events VALUES (0, 'unknown'), (1, 'branches');
INSERT INTO machines VALUES (0, 0, 'unknown'), (1, -1, '');
INSERT INTO threads VALUES (0, 0, 0, -1, -1);
INSERT INTO comms VALUES (0, 'unknown', 0, 0, 0, 0);
INSERT INTO dsos VALUES (0, 0, 'unknown', 'unknown', '');
INSERT INTO symbols VALUES (0, 0, 0, 0, 0, 'unknown');
INSERT INTO branch_types VALUES (0, 'no branch');
INSERT INTO samples VALUES (0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
INSERT INTO call_paths VALUES (0, 0, 0, 0), (1, 0, 0, 0);
INSERT INTO calls VALUES (0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);

CREATE VIEW symbols_view AS
SELECT s.id, s.name, d.short_name AS dso, s.dso_id, s.sym_start
FROM symbols s JOIN dsos d ON d.id = s.dso_id;

CREATE VIEW comm_threads_view AS
SELECT x.comm_id, m.comm AS command, x.thread_id, t.pid, t.tid
FROM comm_threads x JOIN comms m ON m.id = x.comm_id JOIN threads t ON t.id = x.thread_id;

CREATE VIEW call_paths_view AS
SELECT p.id, printf('%x', p.ip) AS ip, p.symbol_id, s.name AS symbol, s.dso_id,
  s.dso AS dso_short_name, p.parent_id, printf('%x', up.ip) AS parent_ip,
  up.symbol_id AS parent_symbol_id, ups.name AS parent_symbol, ups.dso_id AS parent_dso_id,
  ups.dso AS parent_dso_short_name
FROM call_paths p JOIN symbols_view s ON s.id = p.symbol_id
  JOIN call_paths up ON up.id = p.parent_id JOIN symbols_view ups ON ups.id = up.symbol_id;

CREATE VIEW calls_view AS
SELECT c.id, c.thread_id, t.pid, t.tid, m.comm AS command, c.call_path_id, printf('%x', p.ip) AS ip,
  p.symbol_id, s.name AS symbol, c.call_time, c.return_time,
  c.return_time - c.call_time AS elapsed_time, c.branch_count, c.insn_count, c.call_id, c.return_id,
  CASE c.flags WHEN 0 THEN '' WHEN 1 THEN 'no call' WHEN 2 THEN 'no return'
    WHEN 3 THEN 'no call/return' ELSE 'jump' END AS flags,
  c.parent_call_path_id, c.parent_id
FROM calls c JOIN threads t ON t.id = c.thread_id JOIN comms m ON m.id = c.comm_id
  JOIN call_paths p ON p.id = c.call_path_id JOIN symbols s ON s.id = p.symbol_id;

CREATE VIEW samples_view AS
SELECT b.id, b.time, b.cpu, t.pid, t.tid, m.comm AS command, e.name AS event,
  printf('%x', b.ip) AS ip_hex, s.name AS symbol, b.sym_offset, s.dso AS dso_short_name,
  printf('%x', b.to_ip) AS to_ip_hex, ts.name AS to_symbol, b.to_sym_offset,
  ts.dso AS to_dso_short_name, k.name AS branch_type_name, b.flags
FROM samples b JOIN threads t ON t.id = b.thread_id JOIN comms m ON m.id = b.comm_id
  JOIN selected_events e ON e.id = b.evsel_id JOIN symbols_view s ON s.id = b.symbol_id
  JOIN symbols_view ts ON ts.id = b.to_symbol_id JOIN branch_types k ON k.id = b.branch_type;
