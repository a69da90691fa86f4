# lovec-360m's first pass. docs/training.md explains the fields.
model: HuggingFaceTB/SmolLM2-360M-Instruct
data: [data/answers.jsonl]
output_dir: runs/sft
use_cpu: true

max_steps: 617
per_device_train_batch_size: 2
learning_rate: 8.0e-4
adam_beta2: 0.98
warmup_steps: 15
lr_scheduler_type: warmup_stable_decay
lr_scheduler_kwargs: {num_decay_steps: 350, decay_type: linear}

logging_steps: 20
save_steps: 50
save_total_limit: 3
report_to: none
