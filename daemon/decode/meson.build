daemon_sources += files(
  'coresight/coresight.c',
  'coresight/etm/cortex_m.c',
  'coresight/etm/exception.c',
  'coresight/etm/unit.c',
  'coresight/etm4/batch_reader.c',
  'coresight/etm4/batch_scan.c',
  'coresight/etm4/batch_scan_avx2.c',
  'coresight/etm4/batch_scan_avx512.c',
  'coresight/etm4/batch_scan_plain.c',
  'coresight/etm4/decoder.c',
  'coresight/etm4/fast_path.c',
  'coresight/etm4/interpreter.c',
  'coresight/etm4/lookahead.c',
  'coresight/etm4/packet.c',
  'coresight/etm4/reader.c',
  'coresight/etm4/routes.c',
  'coresight/etm4/site_blocks.c',
  'coresight/etm4/site_knowledge.c',
  'coresight/etm4/site_solver.c',
  'coresight/etm4/speculation.c',
  'coresight/framing/deframer.c',
  'coresight/framing/formatter.c',
  'coresight/framing/port.c',
  'coresight/opencsd/decoder.c',
  'coresight/opencsd/elements.c',
  'coresight/opencsd/etm3.c',
  'coresight/opencsd/guard.c',
  'coresight/opencsd/leaks.c',
  'coresight/opencsd/library.c',
  'coresight/opencsd/tree.c',
  'coresight/simd/host_aarch64.c',
  'coresight/simd/host_x86_64.c',
  'coresight/simd/plain.c',
  'decoder.c',
  'engine/address_cache.c',
  'engine/attribution.c',
  'engine/batch_follower.c',
  'engine/block_scanner.c',
  'engine/flow_writer.c',
  'engine/follower.c',
  'engine/kernel_check.c',
  'engine/run_cache.c',
  'engine/run_loop.c',
  'engine/straight_code.c',
  'engine/timestamp_places.c',
  'engine/trace_time.c',
  'protocol.c',
)

# OpenCSD is loaded when it is first needed, and must then find the method that leaks.c replaces.
cc.has_header('opencsd/c_api/opencsd_c_api.h', required: true)
opencsd_link_args = ['-Wl,--export-dynamic-symbol=_ZN22ocsdDefaultErrorLogger19RegisterErrorSource*']
if get_option('b_sanitize') != 'none'
  # A sanitizer can follow C++ exceptions only if libstdc++ is there from the start.
  opencsd_link_args += '-Wl,--push-state,--no-as-needed,-lopencsd,--pop-state'
endif
daemon_dependencies += declare_dependency(link_args: opencsd_link_args)
