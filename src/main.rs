fn main() -> std::process::ExitCode {
    currier::main()
}
