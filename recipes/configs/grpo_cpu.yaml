# GRPO on fixed text, on a CPU, from the reproduction's SFT adapter.
model: recipes/reproduced/sft
data: [data/answers.jsonl]
output_dir: runs/grpo
use_cpu: true

mode: fixed
reward: log
max_steps: 40
first_answer: 600  # That adapter has seen the 600 before it.
train_sampling_strategy: sequential
num_generations: 128
per_device_train_batch_size: 256  # Two answers.
entropy_coef: 0.02
text_weight: 0.05
learning_rate: 3.0e-4
warmup_steps: 0.1
held_out_answers: 48

logging_steps: 4
save_steps: 10
save_total_limit: 2
report_to: none
