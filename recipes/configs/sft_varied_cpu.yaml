# lovec-360m's second pass: it also learns from twins and passages, and is held to the base
# model on code, lists, tables, chat and other languages. The first pass is sft_cpu.yaml.
model: runs/sft
data: [data/answers.jsonl, data/twins.jsonl, data/twins_with_context.jsonl]
rated_share: 0.4
varied_prompts: data/varied_prompts.jsonl
output_dir: runs/sft_varied
use_cpu: true

num_train_epochs: 1
per_device_train_batch_size: 2
learning_rate: 4.0e-4
adam_beta2: 0.98
warmup_steps: 15
lr_scheduler_type: linear

logging_steps: 20
save_steps: 50
save_total_limit: 3
report_to: none
