# GRPO on fixed text, on a CPU. Without `model`, it starts from the bundled adapter.
data: [data/answers.jsonl]
output_dir: runs/grpo
use_cpu: true

mode: fixed
reward: log
max_steps: 35
num_generations: 16
per_device_train_batch_size: 32  # Two answers.
learning_rate: 5.0e-5
warmup_steps: 0.1

logging_steps: 1
save_steps: 10
save_total_limit: 2
report_to: none
