//! Options and job files as people type them.

use harness::{KIB, Lab, guest, library};

#[test]
fn case_blanks_comments_and_line_ends_change_nothing_on_shm() {
    let lab = Lab::new();
    let (library, transport) = (library(), lab.transport());
    let run = |global: String, server: &str, client: &str, line_end: &str| {
        let text = format!(
            "[global]\nioengine=external:{}\nreport_file=-\nsize=128k\n{global}\n[server]\n{server}\n\
             report_file=server.json\n[client]\nrw=write\nreport_file=client.json\n{client}",
            library.display()
        );
        let fio = lab.bare_fio().job_file(text.replace('\n', line_end));
        let run = fio.run().succeeded();
        assert_eq!(run.job("server").written(), 128 * KIB);
        ["server", "client"].map(|job| run.report(job).get("options").clone())
    };
    let (port, address) = (lab.port(), guest::IPV6_ADDRESS);
    let clean = run(
        format!(
            "transport={transport}\nserverip={address}\nport={port}\nwire=classic\nbusy_wait_polling=0\nspin_time=2000"
        ),
        "role=server\ndirect_write_to_pmem=1\nio_timeout=90s",
        "role=client\nmethod=gpspm\npersist=fsync\nconnect_timeout=60s\n",
        "\n",
    );
    let typed = run(
        format!(
            "  transport= {}\t\nserverip= [{address}] \nport={port} ; ours\n\n# a comment\nwire=Classic\n\
             busy_wait_polling=Off\nspin_time=2MS",
            transport.to_uppercase()
        ),
        "\trole= SERVER\ndirect_write_to_pmem=True # so it is\nio_timeout=1m 30s",
        "role=Client\nmethod=GPSPM\npersist=FSync\nconnect_timeout=60",
        "\r\n",
    );
    assert_eq!(typed, clean);
}

#[test]
fn every_form_of_a_time_means_what_it_says_on_shm() {
    let lab = Lab::new();
    let forms = [
        ("2", 2.0),
        ("0.5", 0.5),
        ("1s", 1.0),
        ("1.5S", 1.5),
        ("500ms", 0.5),
        ("500 ms", 0.5),
        ("500msec", 0.5),
        ("2m", 120.0),
        ("2M", 120.0),
        ("1h", 3600.0),
    ];
    // They are refused only once their options are read.
    let client = lab.client(lab.port()).with("rw=trim");
    let clients = forms.iter().enumerate().map(|(index, (form, _))| {
        let client = client.clone().named(index);
        client.set("io_timeout", form).set("connect_timeout", form)
    });
    let run = lab.fio(clients).run();
    for (index, (form, seconds)) in forms.into_iter().enumerate() {
        for option in ["options.io_timeout", "options.connect_timeout"] {
            let report = run.report(&index.to_string());
            assert_eq!(report.number(option), seconds, "{form}");
        }
    }
}

#[test]
fn a_value_that_fio_garbles_for_a_blank_before_its_equals_sign_is_refused_on_shm() {
    let lab = Lab::new();
    let lines = [
        ("io_timeout", " = 5"),
        ("persist", " = write"),
        ("cq_mod", "\t\t= 12"),
        ("connections", "  = 4"),
    ];
    let job = |(option, rest)| format!("{}{option}{rest}\n", lab.client(lab.port()).named(option));
    let fio = lab.bare_fio().job_file(lines.map(job).concat());
    let run = fio.run().failed_with(&[]);
    for (option, _) in lines {
        run.assert_said(option, &["error", &format!("write {option}=VALUE")]);
    }
}

#[test]
fn an_option_of_the_other_end_gets_a_note_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let pair = [
        server.with("persist=never"),
        client.with("keep_serving=1 spin_time=5"),
    ];
    let run = lab.fio(pair).run().succeeded();
    run.assert_said("server", &["note: persist does nothing on a server"]);
    run.assert_said("client", &["note: keep_serving does nothing on a client"]);
    run.assert_said("client", &["note: spin_time", "busy_wait_polling=0"]);
    assert!(run.stdout.starts_with('{'), "{run}");
}

#[test]
fn fios_parser_names_an_option_that_it_does_not_know_on_shm() {
    let lab = Lab::new();
    for option in ["Role=client", "sever_ip=192.0.2.1"] {
        let client = lab.client(lab.port()).with(option);
        let run = lab.fio([client]).run().failed_with(&[option]);
        assert!(!run.stdout.contains('{'), "{run}");
    }
}
