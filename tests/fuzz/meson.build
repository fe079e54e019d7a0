# tools/fuzz builds these with libFuzzer. In any other build they replay the files that they are given.
fuzzing = get_option('c_args').contains('-fsanitize=fuzzer-no-link')
fuzz_support = static_library(
  'fuzz_support',
  ['stage.c', 'trace_case.c'] + (fuzzing ? [] : ['replay_main.c']),
  dependencies: [daemon, client],
)
foreach name : [
  'batches',
  'frames',
  'image',
  'kcore',
  'kernel',
  'key_values',
  'opencsd',
  'perf',
  'process_text',
  'replay',
  'request',
  'scanner',
  'snapshot',
  'spelling',
  'unwind',
]
  folder = name == 'batches' ? 'coresight/' : ''
  executable(
    'fuzz_' + name,
    [folder + 'fuzz_' + name + '.c'] + (fuzzing and name in ['opencsd', 'replay'] ? ['mutator.c'] : []),
    link_with: fuzz_support,
    link_args: fuzzing ? ['-fsanitize=fuzzer'] : [],
    dependencies: [daemon, client],
  )
endforeach
