# lovec-360m's third pass, after sft_varied_cpu.yaml: it is held to the base model's layout,
# on lists and code. Some rated answers keep its scores in place.
model: runs/sft_varied
rated_share: 0.4
varied_prompts: data/layout_prompts.jsonl
layout_weight: 8
output_dir: runs/sft_layout
use_cpu: true

num_train_epochs: 1
per_device_train_batch_size: 2
learning_rate: 3.0e-4
adam_beta2: 0.98
warmup_steps: 10
lr_scheduler_type: linear

logging_steps: 10
save_steps: 20
save_total_limit: 3
report_to: none
