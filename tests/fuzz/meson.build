# tools/fuzz builds these with libFuzzer. In any other build they replay the files that they are given.
fuzzing = get_option('c_args').contains('-fsanitize=fuzzer-no-link')
fuzz_support = static_library(
  'fuzz_support',
  ['stage.c', 'trace_case.c'] + (fuzzing ? [] : ['replay_main.c']),
  dependencies: [daemon, client],
)
mutators = {'opencsd': 'mutator.c', 'replay': 'mutator.c', 'saved': 'saved_mutator.c'}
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
  'saved',
  'scanner',
  'snapshot',
  'spelling',
  'unwind',
]
  folder = name == 'batches' ? 'coresight/' : ''
  executable(
    'fuzz_' + name,
    [folder + 'fuzz_' + name + '.c'] + (fuzzing and name in mutators ? [mutators[name]] : []),
    link_with: fuzz_support,
    link_args: fuzzing ? ['-fsanitize=fuzzer'] : [],
    dependencies: [daemon, client],
  )
endforeach
