# The plan of `lovec reproduce`. recipes/reproduced has its adapters.
format_version: 1
model: HuggingFaceTB/SmolLM2-360M-Instruct
data: [data/answers.jsonl]

# A list of learning rates gives a run for each. After this share of it, the best on dev goes on.
tuning_share: 0.1
tuning_answers: 64

# The fields of `lovec train`. Batches of one need no padding.
every_run:
  num_train_epochs: 1
  per_device_train_batch_size: 1
  gradient_accumulation_steps: 4
  warmup_steps: 0.05
  logging_steps: 5
  save_steps: 20
  save_total_limit: 2
  report_to: none
sft:
  method: paper
  instruction: Follow each sentence with your confidence in it, from 0 to 10.
  paper_from_depth: 0.75
  lora_modules: [q_proj, k_proj, v_proj, o_proj]
  lora_rank: 16
  learning_rate: 8.0e-4
dpo:
  frozen_states: frozen_states
  beta: 0.1
  learning_rate: [3.0e-5, 2.0e-4]
orpo:
  frozen_states: frozen_states
  beta: 0.1
  learning_rate: [3.0e-5, 2.0e-4]
grpo:
  mode: fixed
  reward: log
  num_generations: 16
  per_device_train_batch_size: 64  # Four answers.
  gradient_accumulation_steps: 1
  learning_rate: [3.0e-5, 2.0e-4]
grpo_free:  # Runs only with --evidence.
  mode: free-form
  dataset: rated
  reward: paper
  scale_rewards: group
  judge: local
  beta: 0.02
  max_steps: 40
  num_generations: 4
  per_device_train_batch_size: 2
  gradient_accumulation_steps: 8  # Four questions.
  max_completion_length: 448
  temperature: 0.7
  learning_rate: 2.0e-4
  lr_scheduler_type: constant_with_warmup
  warmup_steps: 2
  logging_steps: 1
  save_steps: 1
probe_taught:
  method: probe
  per_device_train_batch_size: 2
  gradient_accumulation_steps: 1
  learning_rate: 8.0e-4
  adam_beta2: 0.98
  warmup_steps: 15
  lr_scheduler_type: warmup_stable_decay
  lr_scheduler_kwargs: {num_decay_steps: 300, decay_type: linear}

# Flags of `lovec evaluate`. Each adapter is added to --compare, beside the paper's SFT as --model.
evaluate: [--groups, closed-book, bios, --methods, lovec, vanilla, luq, probe]
